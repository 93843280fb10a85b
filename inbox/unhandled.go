package inbox

import (
	"context"
	"fmt"
	"slices"

	"github.com/jmoiron/sqlx"

	inboxstore "github.com/postroom/postroom/internal/store/inbox"
)

// sortOut deals with the messages that this replica has no handler for: each is ignored or gets a setback.
// It asks the database after they were fetched, so it misses no replica that was running by then.
func (in *Inbox) sortOut(j *job, ds []*delivery) error {
	var elsewhere []string
	if slices.ContainsFunc(ds, func(d *delivery) bool { return d.route == nil }) {
		if err := in.persist(j, func() (err error) {
			elsewhere, err = in.routesElsewhere(j.stop)
			return err
		}); err != nil {
			return err
		}
	}
	for _, d := range ds {
		switch handled := d.route != nil || handledBy(elsewhere, d.key()); {
		case d.route != nil:
		case d.setback != nil && (handled || d.Type == "" || in.cfg.DeadLetterUnhandled):
			// It could not be identified, so nobody can say that it is not for this consumer.
		case handled:
			d.setback = &inboxstore.Setback{Error: "another replica has the handler for its type"}
		case in.cfg.DeadLetterUnhandled:
			d.setback = unhandled(d)
		default:
			in.settled(j, d, Ignored, nil)
		}
	}
	return nil
}

func (in *Inbox) routesElsewhere(ctx context.Context) ([]string, error) {
	return askAt(ctx, in, in.gate.brief, func(ctx context.Context, tx *sqlx.Tx) ([]string, error) { return in.store.Routes(ctx, tx, in.name) })
}

func handledBy(routes []string, key routeKey) bool {
	for _, k := range key.fitting() {
		if slices.Contains(routes, k.String()) {
			return true
		}
	}
	return false
}

func unhandled(d *delivery) *inboxstore.Setback {
	return &inboxstore.Setback{Reason: inboxstore.ReasonUndecodable, Code: "unhandled",
		Error: fmt.Sprintf("no handler is registered for type %q; deploy one and redrive the message, or discard it", d.Type)}
}
