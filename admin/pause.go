package admin

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/store/audit"
	inboxstore "github.com/postroom/postroom/internal/store/inbox"
	"github.com/postroom/postroom/internal/store/inbox/inboxadmin"
	relaystore "github.com/postroom/postroom/internal/store/relay"
	"github.com/postroom/postroom/internal/store/relay/relayadmin"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/internal/wire"
)

// A Target is a topic or a consumer. Exactly one must be set.
type Target struct {
	Topic, Consumer string
}

// Pause has the relay hold a topic's messages, or a consumer stop handling. What is under way finishes,
// and nothing is lost. A topic can be paused before its first message; a consumer must have run before.
func (a *Admin) Pause(ctx context.Context, target Target, in Intent) (Outcome, error) {
	return a.setPaused(ctx, state.Pause, target, in)
}

// Resume ends a pause. Messages go on in order.
func (a *Admin) Resume(ctx context.Context, target Target, in Intent) (Outcome, error) {
	return a.setPaused(ctx, state.Resume, target, in)
}

func checkTopic(topic string) error {
	if err := wire.CheckTopic(topic); err != nil {
		return invalidf("the topic's name %v", err)
	}
	return nil
}

func (a *Admin) setPaused(ctx context.Context, action state.Action, target Target, in Intent) (Outcome, error) {
	record, err := audit.Record{Kind: "consumer", Name: target.Consumer}, requireText(target.Consumer)
	if (target.Topic == "") == (target.Consumer == "") {
		err = invalidf("name either a topic or a consumer")
	} else if target.Topic != "" {
		record, err = audit.Record{Kind: "topic", Name: target.Topic}, checkTopic(target.Topic)
	}
	if err != nil {
		return a.outcome(action, in), err
	}
	pause := action == state.Pause
	return a.changeOne(ctx, action, in, func(tx *session.Tx, _ time.Time) (singleResult, error) {
		paused, err := target.paused(tx)
		changed := paused != pause
		if err == nil && changed && !in.DryRun {
			changed, err = target.setPaused(tx, pause)
		}
		switch {
		case changed:
			return singleResult{record: record}, err
		case pause:
			return singleResult{obstacle: "it is paused already"}, err
		}
		return singleResult{obstacle: "it is not paused"}, err
	})
}

func (t Target) paused(tx *session.Tx) (bool, error) {
	if t.Topic != "" {
		return relayadmin.Paused(tx, t.Topic)
	}
	return consumerPaused(tx, t.Consumer)
}

func (t Target) setPaused(tx *session.Tx, pause bool) (changed bool, err error) {
	switch {
	case t.Consumer != "":
		return inboxstore.New(tx.Schema).Pause(tx.Ctx, tx.SQL, t.Consumer, pause)
	case pause:
		return relaystore.Pause(tx.Ctx, tx.SQL, tx.Schema, t.Topic)
	}
	return relaystore.Resume(tx.Ctx, tx.SQL, tx.Schema, t.Topic)
}

// consumerPaused also refuses a name that is not a consumer's, since a typing error would pause nothing.
func consumerPaused(tx *session.Tx, name string) (bool, error) {
	paused, err := inboxadmin.Paused(tx, name)
	if err != nil || paused != nil {
		return err == nil && *paused, err
	}
	names, err := inboxadmin.ConsumerNames(tx, maxListed)
	if err != nil {
		return false, err
	}
	return false, notFoundf("there is no consumer %q in this database, which has %s", name, cmp.Or(strings.Join(names, ", "), "none"))
}
