package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	"github.com/jmoiron/sqlx"

	"github.com/postroom/postroom/internal/run/probe"
	"github.com/postroom/postroom/internal/wire/text"
)

// A FleetAlerter is an [Alerter] for each outbox of a [Fleet], as those come and go. It looks at 25 outboxes
// a second at most, so in a large fleet an alert can take longer than [AlertConfig.PollInterval].
//
// What befalls a whole database is one alert: that it is down for longer than [AlertConfig.QuietTime] and,
// if it has more than eight outboxes, that it waits for an adoption or has lost commits.
type FleetAlerter struct {
	fleet *Fleet
	// model has the settings, and the hook, of each outbox's Alerter.
	model *Alerter
	// calling has each Alerter that is at work.
	calling sync.Map
	running atomic.Bool

	mu        sync.Mutex
	databases map[*sqlx.DB]*alertedDatabase
}

type alertedDatabase struct {
	// last is guarded by the FleetAlerter's lock.
	last sweepRound
	// downSince and downDue belong to the database's loop. They are zero while it answers.
	downSince, downDue time.Time

	// telling is held while the hook has a condition of the database. told says when it took each kind.
	telling sync.Mutex
	told    map[string]time.Time
}

// fewOutboxes is how many outboxes of a database each get their own alert about a condition that they share.
const fewOutboxes = 8

// NewFleetAlerter checks cfg and returns a FleetAlerter. It starts nothing, and leaves [Fleet.Run] to the caller.
func NewFleetAlerter(fleet *Fleet, hook AlertHook, cfg AlertConfig) (*FleetAlerter, error) {
	if fleet == nil || hook == nil {
		return nil, errors.New("admin: a FleetAlerter needs a Fleet and a hook")
	}
	model, err := newAlerter(hook, cfg)
	if err != nil {
		return nil, err
	}
	return &FleetAlerter{fleet: fleet, model: model, databases: map[*sqlx.DB]*alertedDatabase{}}, nil
}

// Run is [Alerter.Run] for the fleet.
func (w *FleetAlerter) Run(ctx context.Context) error {
	w.running.Store(true)
	defer w.running.Store(false)
	sweep{
		fleet: w.fleet, interval: w.model.cfg.PollInterval, visit: w.visit, finished: w.finished,
		log: w.model.log, waits: "alerts wait for the database",
	}.run(ctx)
	return nil
}

func (w *FleetAlerter) database(db *sqlx.DB) *alertedDatabase {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.databases[db] == nil {
		w.databases[db] = &alertedDatabase{told: map[string]time.Time{}}
	}
	return w.databases[db]
}

// alerter returns an Alerter for a, and a function to call when done with it. All of its state is in the database.
func (w *FleetAlerter) alerter(a *Admin, hook AlertHook) (one *Alerter, done func()) {
	one = &Alerter{admin: a, hook: hook, cfg: w.model.cfg, console: w.model.console, log: w.model.log.With("database", a.name)}
	w.calling.Store(one, true)
	return one, func() { w.calling.Delete(one) }
}

func (w *FleetAlerter) visit(ctx context.Context, a *Admin) error {
	one, done := w.alerter(a, func(ctx context.Context, alert Alert) error {
		if alert.Kind == Kind(kindDatabase) && alert.Reason != checkUnaccounted {
			if members, _, _ := w.fleet.in(a.DB()); len(members) > fewOutboxes {
				return w.tellCondition(ctx, a, alert, len(members))
			}
		}
		return w.model.hook(ctx, alert)
	})
	defer done()
	return one.round(ctx)
}

// tellCondition lets one outbox's alert stand for the same from the rest of its database, as after a restore.
func (w *FleetAlerter) tellCondition(ctx context.Context, a *Admin, alert Alert, outboxes int) error {
	d := w.database(a.DB())
	d.telling.Lock()
	defer d.telling.Unlock()
	// Under the time between two reminders, so that each of those is sent.
	if time.Since(d.told[alert.Reason]) < longestQuiet*w.model.cfg.QuietTime/2 {
		return nil
	}
	alert.Advice += fmt.Sprintf(" This alert also stands for any others of the database's %d outboxes; `postroom status` names them.", outboxes)
	err := w.model.hook(ctx, alert)
	if err == nil {
		d.told[alert.Reason] = time.Now()
	}
	return err
}

func (w *FleetAlerter) finished(ctx context.Context, db *sqlx.DB, round sweepRound) {
	d := w.database(db)
	w.mu.Lock()
	if d.last = round; len(round.members)+len(round.failures) == 0 {
		delete(w.databases, db)
	}
	w.mu.Unlock()
	down := slices.IndexFunc(round.failures, func(f Failure) bool { return f.Down })
	switch now := time.Now(); {
	case down < 0:
		d.downSince, d.downDue = time.Time{}, time.Time{}
	case d.downSince.IsZero():
		d.downSince, d.downDue = now, now.Add(w.model.cfg.QuietTime)
	case now.After(d.downDue):
		w.tellDown(ctx, d, round.failures[down])
	}
}

// tellDown keeps its alert in memory, since the database cannot. After a failure, the next round sends it again.
func (w *FleetAlerter) tellDown(ctx context.Context, d *alertedDatabase, f Failure) {
	one, done := w.alerter(f.admin, w.model.hook)
	defer done()
	alert := Alert{
		ID: uuid.NewSHA1(uuid.Nil, fmt.Append(nil, f.Name, d.downDue.UnixNano())).String(), At: d.downDue.UTC(),
		Database: f.Name, Kind: Kind(kindDatabase), Name: f.Name, Reason: "down", Count: 1, Open: 1, Cases: []AlertCase{},
		Summary: text.Printable(fmt.Sprintf("%s: %s It has been so since %s, and its cases get no alerts meanwhile.", f.Name, f.Finding.Text, d.downSince.UTC().Format(time.RFC3339))),
		Advice:  f.Finding.Fix, Link: one.link("", url.Values{"database": {f.Name}}),
	}
	if err := one.call(ctx, alert); err != nil {
		one.log.ErrorContext(ctx, "an alert was not delivered, and will be sent again; check its receiver", "alert", alert.ID, "reason", alert.Reason, "error", err)
		return
	}
	d.downDue = time.Now().Add(longestQuiet * w.model.cfg.QuietTime)
}

// Probes answers /healthz as [Alerter.Probes] does. /readyz fails while no outbox can be used, and names some that cannot.
func (w *FleetAlerter) Probes() http.Handler {
	return http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		faults, ready := w.faults()
		probe.Handler(w.live, func() error { return ready }).ServeHTTP(rw, r)
		if ready == nil && faults != "" && path.Base(r.URL.Path) == "readyz" {
			_, _ = fmt.Fprintln(rw, text.Printable(faults))
		}
	})
}

func (w *FleetAlerter) live() (err error) {
	w.calling.Range(func(one, _ any) bool {
		err = one.(*Alerter).live()
		return err == nil
	})
	return err
}

func (w *FleetAlerter) faults() (faults string, ready error) {
	empty := w.fleet.size() == 0 && len(w.fleet.Unsearched()) == 0
	w.mu.Lock()
	defer w.mu.Unlock()
	var (
		lines  []string
		usable bool
	)
	for _, d := range w.databases {
		failing := map[string]bool{}
		for _, f := range d.last.failures {
			lines = append(lines, f.Name+": "+f.Err.Error())
			for _, name := range f.Outboxes {
				failing[name] = true
			}
		}
		usable = usable || slices.ContainsFunc(d.last.members, func(a *Admin) bool { return !failing[a.name] })
	}
	slices.Sort(lines)
	switch faults = strings.TrimSpace(text.Some(lines)); {
	case w.running.Load() && (usable || empty):
		return faults, nil
	case w.running.Load() && faults != "":
		return faults, errors.New(faults)
	}
	return faults, errAlerterIdle
}
