package relay

import (
	"context"
	"errors"
	"net/http"

	"github.com/postroom/postroom/pgio"
)

// An Outbox is an entry of a [Fleet]'s list.
type Outbox struct {
	Name, Schema string
	DB, Direct   *pgio.Connector
}

// FleetConfig tunes a [Fleet].
type FleetConfig struct {
	Config
	MaxConnections int
}

// A Fleet publishes many outboxes.
type Fleet struct{}

// NewFleet returns a Fleet.
func NewFleet([]Outbox, Publisher, FleetConfig) (*Fleet, error) { return nil, errors.ErrUnsupported }

// Set replaces the list.
func (f *Fleet) Set([]Outbox) error { return errors.ErrUnsupported }

// Run publishes until ctx ends.
func (f *Fleet) Run(context.Context) error { return errors.ErrUnsupported }

// Probes answers paths that end in /healthz and /readyz.
func (f *Fleet) Probes() http.Handler { return http.NotFoundHandler() }

// Status returns how each outbox stands.
func (f *Fleet) Status() []Status { return nil }
