// Package pgxoutbox is package outbox for callers that hold a pgx.Tx.
// Give its Outbox to a generated NewPublisherOf, and the publisher takes a pgx.Tx too.
package pgxoutbox

import (
	"github.com/jackc/pgx/v5"

	"github.com/postroom/postroom/outbox"
)

// An Outbox is an [outbox.Outbox] whose methods take a pgx.Tx. A pool does not fit.
type Outbox = outbox.Of[pgx.Tx]

// New is [outbox.New].
func New(cfg outbox.Config) (*Outbox, error) {
	box, err := outbox.New(cfg)
	if err != nil {
		return nil, err
	}
	return &Outbox{Outbox: box, Adapter: func(tx pgx.Tx) outbox.Tx { return outbox.Pgx(tx) }}, nil
}
