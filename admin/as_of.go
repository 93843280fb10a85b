package admin

import (
	"context"
	"time"

	"github.com/postroom/postroom/internal/store/revision"
	"github.com/postroom/postroom/internal/store/session"
)

// settledTime returns the time that names a view of these tables. Read them after it returns.
//
// Invariant AsPreviewed: a dry run and its confirmation judge each case as of this one time. Whatever
// can make a case match a filter or allow an action either moves the case's stamp, or is a time
// that the case stores.
func (a *Admin) settledTime(ctx context.Context, tables []string) (at time.Time, err error) {
	err = a.db.ReadLatest(ctx, func(tx *session.Tx) error {
		at, err = revision.Settled(ctx, tx.SQL, tx.Schema, tables...)
		return err
	})
	return at, err
}

// asOf returns the time as of which a change judges the cases in tables. A dry run gives it as [Outcome.At].
func (a *Admin) asOf(ctx context.Context, in Intent, tables []string) (at time.Time, err error) {
	switch {
	case in.DryRun:
		at, err = a.settledTime(ctx, tables)
	case revision.IsUnsettled(in.Seen):
		return at, invalidf("the preview was made on a replica, which could not tell what was still being written; preview again on the primary")
	default:
		err = a.db.Read(ctx, func(tx *session.Tx) error { at = tx.Now; return nil })
	}
	if !in.Seen.IsZero() && in.Seen.Before(at) {
		if seen := in.Seen.UTC(); revision.IsUnsettled(at) {
			return revision.Unsettled(seen), err
		}
		at = in.Seen.UTC()
	}
	return at, err
}
