package admin

import (
	"cmp"
	"context"
	"errors"

	"github.com/lib/pq"

	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/revision"
	"github.com/postroom/postroom/internal/wire"
)

// A Target is a topic or a consumer. Exactly one must be set.
type Target struct {
	Topic, Consumer string
}

// Pause has the relay hold a topic's messages, or a consumer stop handling. What is under way finishes,
// and nothing is lost. A topic can be paused before its first message; a consumer must have run before.
func (a *Admin) Pause(ctx context.Context, target Target, in Intent) (Outcome, error) {
	return a.setPaused(ctx, actionPause, target, in)
}

// Resume ends a pause. Messages go on in order.
func (a *Admin) Resume(ctx context.Context, target Target, in Intent) (Outcome, error) {
	return a.setPaused(ctx, actionResume, target, in)
}

func checkTopic(topic string) error {
	if err := wire.CheckTopic(topic); err != nil {
		return invalidf("the topic's name %v", err)
	}
	return nil
}

func (a *Admin) setPaused(ctx context.Context, action Action, target Target, in Intent) (Outcome, error) {
	err, pause := requireText(target.Consumer), action == actionPause
	r := record{kind: "consumer", name: target.Consumer}
	if (target.Topic == "") == (target.Consumer == "") {
		err = invalidf("name either a topic or a consumer")
	} else if target.Topic != "" {
		r, err = record{kind: "topic", name: target.Topic}, checkTopic(target.Topic)
	}
	if err != nil {
		return a.outcome(action, in), err
	}
	already := map[bool]string{true: "it is paused already", false: "it is not paused"}[pause]
	return a.changeOne(ctx, action, in, func(s *session) (obstacle string, _ record, err error) {
		var paused, changed bool
		if target.Topic != "" {
			err = s.get(&paused, `SELECT EXISTS (SELECT FROM postroom.paused_topic WHERE topic = $1)`, target.Topic)
		} else {
			paused, err = consumerPaused(s, target.Consumer)
		}
		switch changed = paused != pause; {
		case err != nil || in.DryRun || !changed:
		case target.Consumer != "":
			changed, err = s.inbox().Pause(s.ctx, s.tx, target.Consumer, pause)
		case pause:
			changed, err = relaystore.Pause(s.ctx, s.tx, s.schema, target.Topic)
		default:
			changed, err = relaystore.Resume(s.ctx, s.tx, s.schema, target.Topic)
		}
		if !changed {
			obstacle = already
		}
		return obstacle, r, err
	})
}

// consumerPaused also refuses a name that is not a consumer's, since a typing error would pause nothing.
func consumerPaused(s *session, name string) (bool, error) {
	paused, err := all[bool](s, `SELECT paused_at IS NOT NULL FROM postroom.consumer WHERE name = $1`, name)
	if err != nil || len(paused) > 0 {
		return err == nil && paused[0], err
	}
	var names string
	if err := s.get(&names, `SELECT coalesce(string_agg(name, ', '), '') FROM (SELECT name FROM postroom.consumer ORDER BY name LIMIT 20) c`); err != nil {
		return false, err
	}
	return false, notFoundf("there is no consumer %q in this database, which has %s", name, cmp.Or(names, "none"))
}

// undoing lists, for a change of one thing, the decisions after which its preview no longer holds.
var undoing = map[Action]pq.StringArray{
	actionPause:  {string(actionPause), string(actionResume)},
	actionResume: {string(actionPause), string(actionResume)},
	actionReplay: {string(actionReplay)},
}

// decidedSinceSQL needs no index on the name, as it reads one row for each decision that a person has made.
const decidedSinceSQL = `SELECT EXISTS (SELECT FROM postroom.audit
    WHERE part_of IS NULL AND at > $1 AND kind = $2 AND name = $3 AND action = ANY ($4::text[]))`

// errDecidedSince rolls back a change whose preview no longer holds.
var errDecidedSince = errors.New(changedSince)

// changeOne is for a change of one thing. In a dry run, do's transaction is read-only.
func (a *Admin) changeOne(ctx context.Context, action Action, in Intent, do func(*session) (obstacle string, _ record, _ error)) (Outcome, error) {
	out := a.outcome(action, in)
	if err := in.validate(); err != nil {
		return out, err
	}
	seen, err := a.asOf(ctx, in, "audit")
	if err != nil {
		return out, described(string(action), err)
	}
	step := func(s *session) error {
		out = a.outcome(action, in)
		if out.At, out.Matched = s.now, 1; in.DryRun {
			out.At = seen
		}
		obstacle, r, err := do(s)
		if err != nil || obstacle != "" {
			out.skip(obstacle, 1)
			return err
		}
		var decided bool
		if in.DryRun || !in.Seen.IsZero() {
			err = s.get(&decided, decidedSinceSQL, seen, r.kind, r.name, undoing[action])
		}
		if err != nil || decided {
			return cmp.Or(err, errDecidedSince)
		}
		if out.Changed = 1; in.DryRun {
			return nil
		}
		if err = revision.Announce(ctx, s.tx, s.schema, "audit"); err == nil {
			out.Entry, err = audit(s, action, in, 0, r)
		}
		return err
	}
	if in.DryRun {
		err = a.checked(ctx, snapshot, step)
	} else {
		err = a.write(ctx, step)
	}
	if errors.Is(err, errDecidedSince) {
		out.skip(changedSince, 1)
	} else if err != nil {
		failed := a.outcome(action, in)
		failed.doubt(err, out.Changed)
		return failed, described(string(action), err)
	}
	return out, nil
}
