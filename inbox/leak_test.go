package inbox_test

import (
	"context"
	"testing"

	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/inbox"
)

// The retry's write commits by itself, and the first try to record that fails.
func TestEffectOnce_RetryThatEndsItsTransactionDoesNotRunAgain(t *testing.T) {
	t.Parallel()
	w := newWorld(t, 1)
	w.Do(`CREATE SEQUENCE postroom.tries;
		CREATE FUNCTION postroom.fail_once() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN
			IF nextval('postroom.tries') = 1 THEN RAISE 'a passing fault'; END IF;
			RETURN NEW;
		END $$;
		CREATE TRIGGER fail_once BEFORE UPDATE ON postroom.parked FOR EACH ROW WHEN (NEW.state = 'dead') EXECUTE FUNCTION postroom.fail_once()`)
	w.log.send(record("a", "k", ""))
	in := w.bare(inbox.Config{})
	in.Handle(inbox.Route{}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		if m.Attempt == 1 {
			return errBoom
		}
		_, err := tx.ExecContext(ctx, w.SQL(`ROLLBACK; INSERT INTO postroom.effect (id) VALUES ('a')`))
		return err
	})
	w.run(in)
	w.awaitParked("a", "dead:permanent")
	w.wantEffects("a")
}
