package main

import (
	"context"
	"strings"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/integration/faults/posting"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/kafkaio"
)

// consumeReceipts is the third service, which notes each follow-up of the bank's.
func consumeReceipts(ctx context.Context, db *sqlx.DB, kafka *kafkaio.Client) error {
	in, err := inbox.New(db, "statements", inbox.Config{Schema: schema})
	if err != nil {
		return err
	}
	apply := strings.ReplaceAll(applySQL, "postroom.", schema+".")
	in.HandleBatch(inbox.Route{Topic: posting.Receipts(*topic)}, func(ctx context.Context, tx *sqlx.Tx, batch []inbox.Message) error {
		var ids, accounts []string
		for _, m := range batch {
			ids, accounts = append(ids, string(m.Payload)), append(accounts, string(m.Key))
		}
		_, err := tx.ExecContext(ctx, apply, pgtx.Array(ids), pgtx.Array(accounts), pgtx.Array(make([]int64, len(batch))))
		return err
	})
	return in.Run(ctx, kafka.Source(kafkaio.SourceConfig{Group: posting.Receipts(*group)}))
}
