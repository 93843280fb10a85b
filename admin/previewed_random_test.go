package admin_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/internal/pg/pgtx"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

// traffic keeps making cases of every sort, some in slow transactions, until ctx ends.
func (d desk) traffic(ctx context.Context, name string, random *rand.Rand) {
	box, err := outbox.New(outbox.Config{Schema: d.Schema})
	for n := 0; err == nil && wait.Sleep(ctx, time.Duration(random.IntN(120))*time.Millisecond); n++ {
		err = pgtx.Run(d.t.Context(), d.DB, func(tx *sqlx.Tx) error {
			defer time.Sleep(time.Duration(random.IntN(3)*random.IntN(40)) * time.Millisecond)
			id := fmt.Sprint(name, n)
			switch random.IntN(5) {
			case 0, 1:
				return d.Charge.Submit(d.t.Context(), tx, once.Key(id), []string{"lost", "lost", "denied"}[random.IntN(3)])
			case 2: // a conflict, if the key is in use
				_ = d.Charge.Submit(d.t.Context(), tx, once.Key(fmt.Sprint(name, random.IntN(n+1)/2, "c")), id)
				return nil
			}
			key := fmt.Sprint("k", random.IntN(6))
			messages := []outbox.Message{d.Message(id, key, []string{"poison", "flaky", rig.TooLarge("")}[random.IntN(3)])}
			for i := range random.IntN(4) {
				messages = append(messages, d.Message(fmt.Sprint(id, "/", i), key, fmt.Sprint(id, "/", i)))
			}
			return box.Enqueue(d.t.Context(), tx, messages...)
		})
	}
	if err != nil {
		d.t.Error(err)
	}
}

// The judge goes by what a user sees: a preview's count and sample, the audit log, the topic and the effects.
func TestAsPreviewed_RandomActions(t *testing.T) {
	t.Parallel()
	seed := testenv.Seed(t)
	random := rand.New(rand.NewPCG(seed, 0))
	d := deskAt(t, rig.New(t, 400*time.Millisecond))
	d.StartRelay()
	d.StartWorker()
	for _, name := range []string{rig.Consumer, "mail"} {
		d.StartConsumer(name, inbox.Config{Retry: retry.Policy{MaxAttempts: 3, BaseWait: 300 * time.Millisecond, MaxWait: 300 * time.Millisecond}})
	}
	ctx, stop := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	defer writers.Wait()
	defer stop()
	for i := range uint64(2) {
		writers.Go(func() { d.traffic(ctx, fmt.Sprint("w", i, "-"), rand.New(rand.NewPCG(seed, i+1))) })
	}

	type form struct {
		filter  admin.Filter
		do      func(*admin.Admin, admin.Intent) (admin.Outcome, error)
		preview admin.Outcome
	}
	draw := func() form {
		actions := []admin.Action{admin.Redrive, admin.Discard, admin.Discard, admin.Resend, admin.Resend, admin.Reopen, admin.Resolve, admin.Run, admin.Refuse}
		action, f := actions[random.IntN(len(actions))], admin.Filter{All: true, State: []string{"", "open"}[random.IntN(2)]}
		if (action == admin.Discard || action == admin.Redrive) && random.IntN(2) == 0 {
			f.Key = fmt.Append(nil, "k", random.IntN(6))
		}
		return form{filter: f, do: func(a *admin.Admin, in admin.Intent) (admin.Outcome, error) {
			if action == admin.Resolve {
				return a.Resolve(t.Context(), f, admin.Resolution{Failed: true}, in)
			}
			return a.Act(t.Context(), action, f, in)
		}}
	}
	// Forms stay open while others are confirmed, and some are sent twice.
	var (
		forms   []form
		changed = map[admin.Action]int64{}
	)
	for round := 0; round < 80 || changed[admin.Discard] == 0 || changed[admin.Resend] == 0; round++ {
		if round > 2000 {
			t.Fatalf("too little was changed to judge by: %v", changed)
		}
		f := draw()
		f.preview = must(f.do(d.reader, dryRun))(t)
		time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
		if forms = append(forms, f); len(forms) < 4 {
			continue
		}
		i := random.IntN(len(forms))
		f = forms[i]
		in := confirming(f.preview)
		in.Why = fmt.Sprint("round ", round)
		out := must(f.do(d.operator, in))(t)
		changed[out.Action] += out.Changed
		d.judge(f.preview, out, testenv.All[string](d.Database, `SELECT ref || ' ' || (detail->>'was') FROM postroom.audit WHERE why = $1`, in.Why))
		if forms[i].preview.Changed -= out.Changed; random.IntN(4) > 0 {
			forms = slices.Delete(forms, i, i+1)
		}
	}
	stop()
	writers.Wait()
	t.Logf("changed: %v", changed)

	d.Send("last", "last", "last")
	records := testenv.Read(t, testenv.Brokers(t), d.Topic, func(records []*kgo.Record) bool {
		return slices.ContainsFunc(records, func(r *kgo.Record) bool { return string(r.Value) == "last" })
	})
	discarded := testenv.All[string](d.Database, `SELECT subject FROM postroom.audit WHERE action = 'discard' AND kind = 'topic'`)
	for _, r := range records {
		if id := testenv.Header(r, "ce_id"); slices.Contains(discarded, id) {
			t.Errorf("%s was both discarded and published", id)
		}
	}
	equal(t, "followers that took effect in a consumer that discarded them", testenv.All[string](d.Database, `
		SELECT subject FROM postroom.audit WHERE action = 'discard' AND kind = 'consumer'
		GROUP BY subject HAVING count(*) + (SELECT count(*) FROM postroom.effect WHERE what = subject) > 2`), []string{})
}

// judge takes the audit log's entries for one confirmation, as "REF STATE".
func (d desk) judge(preview, out admin.Outcome, entries []string) {
	d.t.Helper()
	total := out.Changed
	for _, o := range out.Skipped {
		total += o.Count
	}
	if out.Changed > preview.Changed || out.Changed != int64(len(entries)) || total != out.Matched {
		d.t.Errorf("%s: the preview left %d to change; the outcome has %d of %d and skips %v; the audit log has %d",
			out.Action, preview.Changed, out.Changed, out.Matched, out.Skipped, len(entries))
	}
	if len(preview.Sample) == 10 { // it may have counted more than it shows
		return
	}
	for _, entry := range entries {
		if !slices.ContainsFunc(preview.Sample, func(c admin.Case) bool { return c.Ref+" "+c.State == entry }) {
			d.t.Errorf("%s changed %s, which its preview did not count", out.Action, entry)
		}
	}
}
