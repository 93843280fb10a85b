package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/postroom/postroom/internal/run/guard"
	"github.com/postroom/postroom/internal/run/probe"
	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/store/alert"
	"github.com/postroom/postroom/internal/store/session"
	"github.com/postroom/postroom/retry"
)

// An AlertHook delivers an alert, and must return when its context ends. After an error or a panic it is
// given the alert again, no sooner than a retry.After asks, up to an hour. [AlertWebhook] makes one.
type AlertHook func(ctx context.Context, alert Alert) error

// AlertConfig tunes an [Alerter]. The zero value is ready to use.
type AlertConfig struct {
	// ConsoleURL is where people reach the console, such as https://ops.example.com/postroom/. Empty means no links.
	ConsoleURL string
	// Redact leaves the text of errors and responses out of alerts, as it may quote users' data.
	Redact bool
	// QuietTime is how long a cause's further cases are gathered after its first alert. Each alert makes
	// that four times as long, up to 30 times QuietTime; a silence of that length starts it again. Zero means a minute.
	QuietTime time.Duration
	// Timeout bounds one call of the hook. Zero means 15s.
	Timeout time.Duration
	// PollInterval is how often to look for new cases. It is also the first wait after a
	// failure, which doubles up to 5 minutes. Zero means 2s.
	PollInterval time.Duration
	// Logger never gets an alert's cases. Nil means slog.Default().
	Logger *slog.Logger
}

// An Alerter tells a hook of each case that comes to need a person (NoSilence).
//
// Each such case is counted in an alert that is delivered at least once, whatever crashes, unless all of that
// alert's cases have been fixed first. Any number of Alerters may run for a database. They share
// the work, so they must all have the same hook.
type Alerter struct {
	admin   *Admin
	hook    AlertHook
	cfg     AlertConfig
	console *url.URL
	log     *slog.Logger

	fault     atomic.Pointer[error]     // of the last step in the database
	hookSince atomic.Pointer[time.Time] // nil unless the hook is running
}

const (
	quietGrowth   = 4
	longestQuiet  = 30 // times QuietTime
	maxAlertWait  = 5 * time.Minute
	maxAskedWait  = time.Hour
	alertStepTime = 20 * time.Second
	// A round gathers and delivers at most so much, so that neither starves the other.
	maxGatherBatches = 200
	maxDeliveries    = 20
)

var errAlerterIdle = errors.New("the alerter is not running, or has yet to reach the database")

// NewAlerter checks cfg and returns an Alerter for a's database. It starts nothing.
func NewAlerter(a *Admin, hook AlertHook, cfg AlertConfig) (*Alerter, error) {
	if a == nil || hook == nil {
		return nil, errors.New("admin: an Alerter needs an Admin and a hook")
	}
	w, err := newAlerter(hook, cfg)
	if err == nil {
		w.admin, w.log = a, w.log.With("database", a.name)
	}
	return w, err
}

// newAlerter leaves the database to its caller.
func newAlerter(hook AlertHook, cfg AlertConfig) (*Alerter, error) {
	for name, d := range map[string]time.Duration{"QuietTime": cfg.QuietTime, "Timeout": cfg.Timeout, "PollInterval": cfg.PollInterval} {
		if d != 0 && (d < time.Millisecond || d > time.Hour) {
			return nil, fmt.Errorf("admin: the alerts' %s is %v; use 1ms to 1h, or zero for the default", name, d)
		}
	}
	cfg.QuietTime = cmp.Or(cfg.QuietTime, time.Minute)
	cfg.Timeout = cmp.Or(cfg.Timeout, 15*time.Second)
	cfg.PollInterval = cmp.Or(cfg.PollInterval, 2*time.Second)
	w := &Alerter{hook: hook, cfg: cfg, log: cmp.Or(cfg.Logger, slog.Default())}
	if cfg.ConsoleURL != "" {
		u, ok := parseWebURL(cfg.ConsoleURL)
		if !ok || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
			return nil, errors.New("admin: the console's URL must look like https://host/path, with no password, query or fragment")
		}
		w.console = u
	}
	w.fault.Store(&errAlerterIdle)
	return w, nil
}

func parseWebURL(s string) (*url.URL, bool) {
	u, err := url.Parse(s)
	return u, err == nil && (u.Scheme == "http" || u.Scheme == "https") && u.Hostname() != ""
}

// Run sends alerts until ctx ends, and then returns nil. It outlasts any outage of the database or the
// hook, and logs each failure. A delivery that is under way gets 5 seconds to finish.
func (w *Alerter) Run(ctx context.Context) error {
	defer w.fault.Store(&errAlerterIdle)
	backoff := wait.Backoff{Min: w.cfg.PollInterval, Max: max(w.cfg.PollInterval, 30*time.Second)}
	for ctx.Err() == nil {
		pause := w.cfg.PollInterval
		if err := w.round(ctx); err == nil {
			backoff.Reset()
		} else if ctx.Err() == nil {
			pause = backoff.Next()
			w.log.ErrorContext(ctx, "alerts wait for the database", "error", err, "wait", pause)
		}
		wait.Sleep(ctx, pause)
	}
	return nil
}

// Probes answers /healthz, which fails while the hook runs far past its timeout, and /readyz, which fails
// while the database cannot be used. A failing hook fails neither: it shows in the log and the metrics.
func (w *Alerter) Probes() http.Handler {
	return probe.Handler(w.live, func() error { return *w.fault.Load() })
}

func (w *Alerter) live() error {
	if since := w.hookSince.Load(); since != nil && time.Since(*since) > w.lease() {
		return errors.New("the alert hook has ignored its timeout")
	}
	return nil
}

// lease outlasts reading an alert's cases and calling the hook.
func (w *Alerter) lease() time.Duration { return w.cfg.Timeout + alertStepTime + 5*time.Second }

// step runs fn in a transaction of its own.
func (w *Alerter) step(ctx context.Context, what string, fn func(*session.Tx) error) error {
	ctx, cancel := context.WithTimeout(ctx, alertStepTime)
	defer cancel()
	err := described(what, w.admin.db.WriteOnce(ctx, fn))
	w.fault.Store(&err)
	return err
}

func (w *Alerter) round(ctx context.Context) error {
	for n, more := 0, true; more && n < maxGatherBatches; n++ {
		if err := w.step(ctx, "gather new cases", func(tx *session.Tx) (err error) {
			more, err = gatherAlerts(tx, longestQuiet*w.cfg.QuietTime)
			return err
		}); err != nil {
			return err
		}
	}
	for range maxDeliveries {
		var due *alert.Delivery
		if err := w.step(ctx, "lease an alert", func(tx *session.Tx) (err error) {
			due, err = alert.Lease(tx, w.lease())
			return err
		}); err != nil || due == nil {
			return err
		}
		if err := w.deliver(ctx, *due); err != nil {
			return err
		}
	}
	return nil
}

// deliver calls the hook outside any transaction, so a slow receiver holds no lock and no connection.
func (w *Alerter) deliver(stop context.Context, d alert.Delivery) error {
	ctx, cancel := wait.Grace(stop, 5*time.Second)
	defer cancel()
	var composed Alert
	if err := w.step(ctx, "read an alert's cases", func(tx *session.Tx) (err error) {
		composed, err = w.compose(tx, d)
		return err
	}); err != nil {
		return err
	}
	record := func(fn func(*session.Tx) error) error { return w.step(ctx, "record a delivery", fn) }
	if composed.Summary == "" {
		return record(func(tx *session.Tx) error { return alert.Drop(tx, d) })
	}
	log := w.log.With("alert", d.ID, "kind", d.Kind, "name", d.Name, "reason", d.Reason, "owner", d.Owner, "count", d.Count)
	if err := w.call(ctx, composed); err != nil {
		pause := grown(w.cfg.PollInterval, 2, d.Tries-1, maxAlertWait)
		pause -= rand.N(pause / 4) //nolint:gosec // jitter
		pause = max(pause, min(retry.Classify(err).After, maxAskedWait))
		log.ErrorContext(ctx, "an alert was not delivered, and will be sent again; check its receiver", "error", err, "tries", d.Tries, "wait", pause)
		return record(func(tx *session.Tx) error { return alert.Postpone(tx, d, pause) })
	}
	log.InfoContext(ctx, "alert delivered")
	quiet := grown(w.cfg.QuietTime, quietGrowth, d.Sent, longestQuiet*w.cfg.QuietTime)
	return record(func(tx *session.Tx) error { return alert.Finish(tx, d, quiet) })
}

func (w *Alerter) call(ctx context.Context, a Alert) error {
	ctx, cancel := context.WithTimeout(ctx, w.cfg.Timeout)
	defer cancel()
	w.hookSince.Store(new(time.Now()))
	defer w.hookSince.Store(nil)
	return guard.Redact(guard.Call("the hook", func() error { return w.hook(ctx, a) }))
}

// grown multiplies d by factor so many times, up to most.
func grown(d, factor time.Duration, times int, most time.Duration) time.Duration {
	for ; times > 0 && d < most; times-- {
		d *= factor
	}
	return min(d, most)
}
