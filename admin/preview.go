package admin

import (
	"context"
	"database/sql"
	"slices"
	"time"

	"github.com/postroom/postroom/internal/store/revision"
)

const changedSince = "it has changed since you looked; look again"

// settled returns the time that names a view of these tables. Read them after it returns.
//
// Invariant AsPreviewed: a dry run and its confirmation judge each case as of this one time. Whatever
// can make a case match a filter or allow an action either moves the case's stamp, or is a time
// that the case stores.
func (a *Admin) settled(ctx context.Context, tables ...string) (at time.Time, err error) {
	err = a.checked(ctx, sql.TxOptions{Isolation: sql.LevelReadCommitted, ReadOnly: true}, func(s *session) error {
		at, err = revision.Settled(ctx, s.tx, s.schema, tables...)
		return err
	})
	return at, err
}

// stampedFor names the tables whose stamps bear on the kinds that pick accepts.
func stampedFor(pick func(*table) bool) (names []string) {
	for _, t := range tables {
		if pick(t) {
			names = append(names, t.stamped...)
		}
	}
	return names
}

// asOf returns the time as of which a change judges the cases in tables. A dry run gives it as [Outcome.At].
func (a *Admin) asOf(ctx context.Context, in Intent, tables ...string) (at time.Time, err error) {
	switch {
	case in.DryRun:
		at, err = a.settled(ctx, tables...)
	case revision.IsUnsettled(in.Seen):
		return at, invalidf("the preview was made on a replica, which could not tell what was still being written; preview again on the primary")
	default:
		err = a.checked(ctx, snapshot, func(s *session) error { at = s.now; return nil })
	}
	if !in.Seen.IsZero() && in.Seen.Before(at) {
		if seen := in.Seen.UTC(); revision.IsUnsettled(at) {
			return revision.Unsettled(seen), err
		}
		at = in.Seen.UTC()
	}
	return at, err
}

// mayPick reports whether f can pick cases of t that allow action.
func (f Filter) mayPick(t *table, action Action) bool {
	return slices.Contains(t.actions, action) && (f.Kind == "" || f.Kind == t.kind) &&
		(len(f.Refs) == 0 || slices.ContainsFunc(f.Refs, func(s string) bool { return mustRef(s).kind == t.kind }))
}

// readsDetail reports whether f picks by something that can change while a case's state does not.
func (f Filter) readsDetail() bool {
	return f.Error != "" || f.Reason != "" || f.Owner != "" || f.boundsTime()
}
