// Package pgxonce is package once on a pgx pool. The store, the settings and the guarantees are the same,
// and whatever takes a transaction takes a pgx.Tx.
//
// Package oncehttp works on such a store as it is, with handlers that take a pgx.Tx.
package pgxonce

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/postroom/postroom/internal/pg/pgxtx"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
)

// New is [once.New] on pool. A pgx pool is always bounded, so Do inside a handler needs [NewWithReserved].
func New(pool *pgxpool.Pool, cfg once.Config) (*once.Store, error) {
	return NewWithReserved(pool, pool, cfg)
}

// NewWithReserved is [New] with a second, small pool, which is what [once.Config.Reserved] is for sqlx.
func NewWithReserved(pool, reserved *pgxpool.Pool, cfg once.Config) (*once.Store, error) {
	switch {
	case pool == nil || reserved == nil:
		return nil, errors.New("once: the pool is nil")
	case cfg.Reserved != nil:
		return nil, errors.New("once: Config.Reserved is for sqlx; give a pgx pool to pgxonce.NewWithReserved")
	}
	app := pgxtx.From(pool)
	if reserved == pool {
		return once.NewOn(app, app, cfg)
	}
	return once.NewOn(app, pgxtx.From(reserved), cfg)
}

// An Operation is a [once.Operation] whose methods take a pgx.Tx.
type Operation[In, Out any] struct{ *once.Operation[In, Out] }

// Declare is [once.Declare]. onResult, which may be nil, takes the place of [once.Spec.OnResult].
func Declare[In, Out any](s *once.Store, spec once.Spec[In, Out], onResult func(context.Context, pgx.Tx, once.Outcome[In, Out]) error) (*Operation[In, Out], error) {
	if spec.OnResult != nil {
		return nil, fmt.Errorf("once: declare operation %q: Spec.OnResult is for sqlx; give the hook as the last argument", spec.Name)
	}
	o, err := once.DeclareOn(s, spec, onResult)
	if err != nil {
		return nil, err
	}
	return &Operation[In, Out]{o}, nil
}

// Submit is [once.Operation.Submit].
func (o *Operation[In, Out]) Submit(ctx context.Context, tx pgx.Tx, key once.Key, input In) error {
	return o.Operation.Submit(ctx, outbox.Pgx(tx), key, input)
}

// Cancel is [once.Operation.Cancel].
func (o *Operation[In, Out]) Cancel(ctx context.Context, tx pgx.Tx, key once.Key) (cancelled bool, err error) {
	return o.Operation.Cancel(ctx, outbox.Pgx(tx), key)
}

// Confirm is [once.Operation.Confirm].
func (o *Operation[In, Out]) Confirm(ctx context.Context, tx pgx.Tx, key once.Key, res once.Result[Out]) error {
	return once.ConfirmOn(ctx, o.Operation, pgxtx.Borrow(tx), key, res)
}

// Reject is [once.Operation.Reject].
func (o *Operation[In, Out]) Reject(ctx context.Context, tx pgx.Tx, key once.Key, reference, reason string) error {
	return once.RejectOn(ctx, o.Operation, pgxtx.Borrow(tx), key, reference, reason)
}

// A Local is a [once.Local] whose work takes a pgx.Tx.
type Local[In, Out any] = once.LocalOf[pgx.Tx, In, Out]

// DeclareLocal is [once.DeclareLocal].
func DeclareLocal[In, Out any](s *once.Store, spec once.LocalSpec[In]) (*Local[In, Out], error) {
	return once.DeclareLocalOn[pgx.Tx, In, Out](s, spec)
}
