package admin_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/pg/grants"
	"github.com/postroom/postroom/internal/state/gauge"
	"github.com/postroom/postroom/internal/testing/filler"
	"github.com/postroom/postroom/internal/testing/testenv"
)

// A pager keeps the alerts of one database.
type pager struct {
	*testenv.Database
	t *testing.T

	mu     sync.Mutex
	alerts []admin.Alert
	log    strings.Builder
}

func newPager(t *testing.T) *pager {
	t.Parallel()
	return &pager{Database: testenv.DB(t), t: t}
}

func (p *pager) take(_ context.Context, a admin.Alert) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.alerts = append(p.alerts, a)
	return nil
}

func (p *pager) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, _ = p.t.Output().Write(b)
	return p.log.Write(b)
}

func (p *pager) logged(text string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Contains(p.log.String(), text)
}

func (p *pager) run(db *testenv.Database, hook admin.AlertHook, cfg admin.AlertConfig) (stop func()) {
	a, err := admin.New(db.DB, admin.Config{Name: "shop", Schema: db.Schema})
	testenv.Must(p.t, err)
	cfg.PollInterval, cfg.Logger = 10*time.Millisecond, slog.New(slog.NewTextHandler(p, nil))
	alerter, err := admin.NewAlerter(a, hook, cfg)
	testenv.Must(p.t, err)
	return testenv.Go(p.t, alerter.Run)
}

// kill adds n dead letters. cause is SQL over their number n.
func (p *pager) kill(n int, cause string) {
	p.Do(`INSERT INTO postroom.parked (consumer, message_id, topic, partition, record_offset, type, digest, scope_id, replay_id, lane,
    state, holds, reason, attempts, dead_at, owner, trace_id, cause, last_error)
SELECT 'billing', 'm' || n, 'orders', 0, n, '', 0, 1, 0, gen_random_uuid(), 'dead', true, 'attempts', 3, now(), 'payments', '', `+cause+`, 'no row'
FROM generate_series(1, $1::integer) n`, n)
}

func (p *pager) pass(d time.Duration) {
	p.Do(`UPDATE postroom.alert SET due_at = due_at - make_interval(secs => $1)`, d.Seconds())
}

// settle waits until nothing more happens unless time passes, and returns the alerts and the sum of their counts.
func (p *pager) settle() (alerts []admin.Alert, cases int64) {
	testenv.Eventually(p.t, "the alerter is idle", func() bool {
		return p.Int(`SELECT (SELECT count(*) FROM postroom.parked WHERE state = 'dead' AND alerted_at IS NULL)
    + (SELECT count(*) FROM postroom.alert WHERE id IS NOT NULL OR new_count > 0 AND due_at <= now())`) == 0
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, a := range p.alerts {
		cases += a.Count
	}
	return slices.Clone(p.alerts), cases
}

func TestNoSilence_EachKindOfCaseIsAlerted(t *testing.T) {
	for _, redact := range []bool{false, true} {
		t.Run(fmt.Sprint("redact=", redact), func(t *testing.T) {
			p := newPager(t)
			testenv.Must(t, filler.Fill(t.Context(), p.DB, p.Name, 1000))
			p.Do(`UPDATE postroom.operation SET reference = 'ch_1', owner = 'treasury'`)
			p.Do(`INSERT INTO postroom.inbox_flood (consumer, topic, partition, record_offset, message_time, owner) VALUES ('mail', 'orders', 0, 5, now(), '')`)
			p.Do(`INSERT INTO postroom.inbox_gap (consumer, topic, partition, record_offset, lost, owner) VALUES ('mail', 'orders', 0, 5, 2, '')`)
			p.run(p.Database, p.take, admin.AlertConfig{ConsoleURL: "https://ops.test/postroom", Redact: redact})
			alerts, count := p.settle()
			cases, byRef := map[string]admin.AlertCase{}, map[string]admin.Alert{}
			for _, a := range alerts {
				for _, c := range a.Cases {
					cases[c.Ref], byRef[c.Ref] = c, a
					if len(c.Actions) == 0 || a.Advice == "" {
						t.Errorf("%s has no next step", c.Ref)
					}
				}
			}
			for _, ref := range []string{filler.DeadRef, filler.HeldRef, filler.OperationRef, filler.ConflictRef, "flood:mail@orders@0", "gap:mail@orders@0@5"} {
				if cases[ref].Ref == "" {
					t.Errorf("no alert has %s", ref)
				}
			}
			if count != 15 || len(cases) != 15 {
				t.Errorf("alerts count %d cases and show %d, want 15", count, len(cases))
			}
			c, a := cases[filler.OperationRef], byRef[filler.OperationRef]
			if c.IdempotencyKey != "order:1" || c.Source != filler.DeadID || c.Attempts != 1 || (c.LastResponse == "timeout") == redact ||
				c.Reference != "ch_1" || !slices.Equal(c.Actions, []admin.Action{admin.Resolve, admin.Resend}) || a.Owner != "treasury" ||
				a.Link != "https://ops.test/postroom/item?database=shop&ref=operation%3Acharge%40order%3A1" {
				t.Errorf("the unknown payment is %+v", a)
			}
			if c := cases[filler.ConflictRef]; c.Reference != "ch_1" || c.Attempts != 1 {
				t.Errorf("the conflict lacks its operation's facts: %+v", c)
			}
			sent, err := json.Marshal(alerts)
			testenv.Must(t, err)
			for text, want := range map[string]bool{"total_cents": false, filler.DeadKey: false, "has no row": !redact, "timeout": !redact, "is too large": !redact} {
				if strings.Contains(string(sent), text) != want || p.logged(text) {
					t.Errorf("%q should be in the alerts: %v, and never in the log", text, want)
				}
			}
		})
	}
}

func TestAlerts_TenThousandAtOnceMakeAFewAcrossReplicas(t *testing.T) {
	p := newPager(t)
	p.kill(10_000, "'no row'")
	for range 3 {
		p.run(p.Database, p.take, admin.AlertConfig{ConsoleURL: "https://ops.test/"})
	}
	p.settle()
	p.pass(time.Hour)
	alerts, cases := p.settle()
	last := alerts[len(alerts)-1]
	if len(alerts) > 3 || cases != 10_000 || last.Open != 10_000 || len(last.Cases) != 20 || last.Link != "https://ops.test/list?database=shop&group="+last.Group {
		t.Errorf("%d alerts count %d cases; the last is %+v", len(alerts), cases, last)
	}
}

func TestAlerts_TenThousandOverTenMinutesMakeAFew(t *testing.T) {
	p := newPager(t)
	p.run(p.Database, p.take, admin.AlertConfig{})
	for range 20 {
		p.kill(500, "'no row'")
		p.settle()
		p.pass(30 * time.Second)
		p.settle()
	}
	p.kill(1, "'another cause'")
	if alerts, _ := p.settle(); alerts[len(alerts)-1].Cause != "another cause" {
		t.Error("a new cause waited for the quiet time of an old one")
	}
	p.pass(30 * time.Minute)
	if alerts, cases := p.settle(); len(alerts) > 5 || cases != 10_001 {
		t.Errorf("%d alerts count %d cases, want at most 5 and 10001", len(alerts), cases)
	}
	p.pass(time.Hour)
	testenv.Eventually(t, "silent causes are forgotten", func() bool { return p.Int(`SELECT count(*) FROM postroom.alert`) == 0 })
}

func TestAlerts_ACauseEachStillMakesAFew(t *testing.T) {
	p := newPager(t)
	p.kill(100, "'no customer ' || n")
	p.run(p.Database, p.take, admin.AlertConfig{})
	if alerts, cases := p.settle(); len(alerts) != 11 || cases != 100 {
		t.Errorf("%d alerts count %d cases, want 11 and 100", len(alerts), cases)
	}
}

func TestAlerts_MendedCasesAreLeftOut(t *testing.T) {
	p := newPager(t)
	p.run(p.Database, p.take, admin.AlertConfig{QuietTime: time.Hour})
	p.kill(1, "'no row'")
	p.settle()
	fix := func(upTo int) []admin.Alert {
		p.settle()
		p.Do(`UPDATE postroom.parked SET state = 'discarded', closed_at = now() WHERE id <= $1`, upTo)
		p.pass(2 * time.Hour)
		alerts, _ := p.settle()
		return alerts
	}
	p.kill(30, "'no row'")
	if alerts := fix(30); len(alerts) != 2 || alerts[1].Open != 1 || alerts[1].Cases[0].Ref != "parked:31" {
		t.Errorf("the one case left was not alerted: %+v", alerts)
	}
	p.kill(2, "'no row'")
	if alerts := fix(33); len(alerts) != 2 {
		t.Errorf("fixed cases woke someone: %+v", alerts)
	}
}

func TestNoSilence_AlertOutlastsAFailingHook(t *testing.T) {
	p := newPager(t)
	p.kill(2, "'no row'")
	var tries atomic.Int32
	p.run(p.Database, func(ctx context.Context, a admin.Alert) error {
		_ = p.take(ctx, a)
		switch tries.Add(1) {
		case 1:
			p.kill(5, "'no row'") // these must not join an id that the receiver may have seen
			return errors.New("the pager is down")
		case 2:
			panic("the pager broke")
		case 3:
			<-ctx.Done()
			return ctx.Err()
		}
		return nil
	}, admin.AlertConfig{Timeout: 20 * time.Millisecond})
	p.settle()
	p.pass(time.Minute)
	alerts, _ := p.settle()
	if len(alerts) != 5 || alerts[3].ID != alerts[0].ID || alerts[3].Count != 2 || alerts[4].ID == alerts[0].ID || alerts[4].Count != 5 {
		t.Errorf("got %+v", alerts)
	}
	for _, text := range []string{"the pager is down", "the hook panicked at", "deadline exceeded"} {
		if !p.logged(text) {
			t.Errorf("the log lacks %q", text)
		}
	}
}

func TestNoSilence_AlertOutlastsACrashDuringDelivery(t *testing.T) {
	p := newPager(t)
	p.kill(3, "'no row'")
	doomed, died := testenv.Open(t, p.URL, p.Schema), make(chan admin.Alert, 1)
	stop := p.run(doomed, func(_ context.Context, a admin.Alert) error {
		_ = doomed.Close() // from here on it can record nothing
		died <- a
		return nil
	}, admin.AlertConfig{})
	lost := testenv.Receive(t, "the first delivery", died)
	stop()
	p.run(p.Database, p.take, admin.AlertConfig{})
	if p.Int(`SELECT count(*) FROM postroom.alert WHERE due_at > now() AND tries = 1`) != 1 {
		t.Error("the alert is not leased")
	}
	p.pass(time.Minute)
	if alerts, cases := p.settle(); len(alerts) != 1 || alerts[0].ID != lost.ID || cases != 3 {
		t.Errorf("got %+v, want alert %s again", alerts, lost.ID)
	}
}

func TestNoStall_AlerterPassesALockedCase(t *testing.T) {
	p := newPager(t)
	p.kill(2, "n::text")
	tx, err := p.BeginTxx(t.Context(), nil)
	testenv.Must(t, err)
	_, err = tx.ExecContext(t.Context(), p.SQL(`SELECT FROM postroom.parked WHERE id = 1 FOR UPDATE`))
	testenv.Must(t, err)
	p.run(p.Database, p.take, admin.AlertConfig{})
	testenv.Eventually(t, "the other case is alerted", func() bool { return p.logged("alert delivered") })
	testenv.Must(t, tx.Rollback())
	if _, cases := p.settle(); cases != 2 {
		t.Errorf("%d cases were alerted, want 2", cases)
	}
}

func TestAlertsAndGaugesWorkWithLeastPrivileges(t *testing.T) {
	t.Parallel()
	p := &pager{Database: testenv.DBAt(t, testenv.Postgres(t, nil).URL()), t: t}
	p.kill(1, "'no row'")
	for job, seesConsumers := range map[string]bool{"relay": false, "alerter": true} {
		script, err := grants.Script(p.Name, job, job)
		testenv.Must(t, err)
		_, err = p.ExecContext(t.Context(), "CREATE ROLE "+job+" LOGIN;"+script)
		testenv.Must(t, err)
		db := testenv.Open(t, strings.Replace(p.URL, "postgres@", job+"@", 1), p.Schema)
		a, err := admin.New(db.DB, admin.Config{Schema: db.Schema})
		testenv.Must(t, err)
		seen := map[string]bool{}
		testenv.Must(t, a.Measure(t.Context(), func(metric string, _ float64, _ ...string) { seen[metric] = true }))
		if !seen[gauge.Backlog] || seen[gauge.Faults] != seesConsumers {
			t.Errorf("the role %s has the gauges %v", job, seen)
		}
		if job == "alerter" {
			p.run(db, p.take, admin.AlertConfig{})
		}
	}
	if _, cases := p.settle(); cases != 1 {
		t.Errorf("%d cases were alerted, want 1", cases)
	}
}
