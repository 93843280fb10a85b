package retry_test

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/retry"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func TestNext_WaitsDoubleUpToTheCap(t *testing.T) {
	p := retry.Policy{BaseWait: time.Second, MaxWait: 10 * time.Second, MaxAttempts: math.MaxInt}
	for attempt, bound := range map[int]time.Duration{1: 1, 2: 2, 3: 4, 4: 8, 5: 10, 64: 10, math.MaxInt - 1: 10} {
		bound *= time.Second
		for jitter, want := range map[float64]time.Duration{0: bound / 2, 0.5: bound * 3 / 4, 1: bound, 7: bound, -1: bound / 2, math.NaN(): bound / 2} {
			if d := p.Next(retry.Failure{Err: errDial, Attempt: attempt, Now: start, Jitter: jitter}); d.Stop != "" || d.Wait != want {
				t.Errorf("attempt %d, jitter %v: got %+v, want a wait of %v", attempt, jitter, d, want)
			}
		}
	}
}

func TestNoBlindRetry_DecisionForEachClass(t *testing.T) {
	for _, c := range []struct {
		err                        error
		unsafe, repeatable, strict retry.Stop
	}{
		{errOdd, retry.StopUnknown, "", retry.StopNeedsPerson},
		{errDial, "", "", ""},
		{errRead, retry.StopUnknown, "", ""},
		{sqlError("40001"), "", "", ""},
		{sqlError("08006"), retry.StopUnknown, "", ""},
		{retry.Permanent(errOdd), retry.StopPermanent, retry.StopPermanent, retry.StopPermanent},
		{retry.NeedsPerson(errOdd), retry.StopNeedsPerson, retry.StopNeedsPerson, retry.StopNeedsPerson},
	} {
		stop := func(strict, repeatable bool) retry.Stop {
			return retry.Policy{Strict: strict}.Next(retry.Failure{Err: c.err, Attempt: 1, Now: start, Repeatable: repeatable}).Stop
		}
		got := [...]retry.Stop{stop(false, false), stop(true, false), stop(false, true), stop(true, true)}
		if want := [...]retry.Stop{c.unsafe, c.unsafe, c.repeatable, c.strict}; got != want {
			t.Errorf("%v: got %q, want %q", c.err, got, want)
		}
	}
}

func TestNext_SaysWhichLimitStoppedIt(t *testing.T) {
	p := retry.Policy{MaxAttempts: 3, MaxElapsed: time.Hour, Deadline: 24 * time.Hour, MaxWait: time.Minute}
	for name, c := range map[string]struct {
		f    retry.Failure
		stop retry.Stop
		wait time.Duration
	}{
		"last attempt":                  {f: retry.Failure{Err: errDial, Attempt: 3}, stop: retry.StopAttempts},
		"elapsed":                       {f: retry.Failure{Err: errDial, First: start.Add(-time.Hour)}, stop: retry.StopTimeLimit},
		"a day in a queue":              {f: retry.Failure{Err: errDial, Created: start.Add(-24 * time.Hour)}, stop: retry.StopDeadline},
		"its own deadline":              {f: retry.Failure{Err: errDial, Deadline: start.Add(time.Millisecond)}, stop: retry.StopDeadline},
		"Retry-After past the deadline": {f: retry.Failure{Err: retry.After(errOdd, time.Minute), Deadline: start.Add(time.Second)}, stop: retry.StopDeadline},
		"Retry-After for ever":          {f: retry.Failure{Err: retry.After(errOdd, math.MaxInt64)}, stop: retry.StopTimeLimit},
		"Retry-After above the cap":     {f: retry.Failure{Err: retry.After(errOdd, 30*time.Minute)}, wait: 30 * time.Minute},
		"Retry-After is spread":         {f: retry.Failure{Err: retry.After(errOdd, 10*time.Second), Jitter: 1}, wait: 11 * time.Second},
		"Retry-After below the backoff": {f: retry.Failure{Err: retry.After(errOdd, time.Millisecond)}, wait: 500 * time.Millisecond},
		"contention":                    {f: retry.Failure{Err: sqlError("40P01"), Jitter: 1}, wait: 5 * time.Millisecond},
	} {
		c.f.Now, c.f.Attempt = start, max(c.f.Attempt, 1)
		if d := p.Next(c.f); d.Stop != c.stop || d.Wait != c.wait {
			t.Errorf("%s: got %+v, want stop %q, wait %v", name, d, c.stop, c.wait)
		}
	}
}

func TestNext_RandomPoliciesStayWithinTheirLimits(t *testing.T) {
	rng := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	span := func() time.Duration { return time.Duration(rng.Int64() >> rng.IntN(63)) }
	for range 20_000 {
		p := retry.Policy{MaxAttempts: rng.IntN(80), MaxElapsed: span(), Deadline: span(), BaseWait: span(), MaxWait: span()}
		if p.Validate() != nil {
			continue
		}
		full := p.Or(retry.Background())
		for f := (retry.Failure{Attempt: 1, First: start, Now: start}); ; f.Attempt++ {
			after := span() * time.Duration(rng.IntN(8)/7)
			f.Err, f.Jitter = retry.After(errOdd, after), rng.Float64()
			d := p.Next(f)
			if f.Jitter = 0; p.Next(f).Stop != d.Stop {
				t.Fatalf("%+v: jitter decided whether to stop after %+v", p, f)
			}
			if d.Stop != "" {
				break
			}
			f.Now = f.Now.Add(d.Wait)
			if d.Wait < after || after <= full.MaxWait && d.Wait > full.MaxWait || f.Attempt >= full.MaxAttempts || f.Now.Sub(start) >= p.Window() {
				t.Fatalf("%+v: %+v led to %+v", p, f, d)
			}
		}
	}
}

func TestPolicy_Validate(t *testing.T) {
	for want, p := range map[string]retry.Policy{
		"MaxAttempts":   {MaxAttempts: -1},
		"MaxElapsed":    {MaxElapsed: -1},
		"Deadline":      {Deadline: -1},
		"BaseWait is":   {BaseWait: -1},
		"MaxWait is":    {MaxWait: -1},
		"above MaxWait": {BaseWait: 2, MaxWait: 1},
		"nil entry":     {Classifiers: []retry.Classifier{nil}},
		"NewBudget":     {Budget: &retry.Budget{}},
	} {
		if err := p.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error naming %q", err, want)
		}
	}
	for _, p := range []retry.Policy{{}, {BaseWait: time.Hour}, {MaxWait: 1}, retry.Interactive()} {
		if err := p.Or(retry.Background()).Validate(); err != nil {
			t.Errorf("%+v with defaults: %v", p, err)
		}
	}
}

func TestPolicy_OrAndWindow(t *testing.T) {
	budget := newBudget(t, retry.BudgetConfig{})
	is := func(c retry.Class) []retry.Classifier {
		return []retry.Classifier{func(error) retry.Verdict { return retry.Verdict{Class: c} }}
	}
	p := retry.Policy{MaxAttempts: 2, Classifiers: is(retry.ClassPermanent)}.
		Or(retry.Policy{MaxAttempts: 9, Deadline: time.Minute, Strict: true, Budget: budget, Classifiers: is(retry.ClassRetryable)})
	if p.MaxAttempts != 2 || !p.Strict || p.Budget != budget || len(p.Classifiers) != 2 || retry.Classify(errOdd, p.Classifiers...).Class != retry.ClassPermanent {
		t.Errorf("merged policy is %+v", p)
	}
	got := [...]time.Duration{p.Window(), retry.Policy{}.Window(), retry.Policy{MaxAttempts: 1}.Window()}
	if want := [...]time.Duration{time.Minute, 6 * time.Hour, 0}; got != want {
		t.Errorf("windows are %v, want %v", got, want)
	}
}
