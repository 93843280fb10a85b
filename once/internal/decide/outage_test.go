package decide

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/retry"
)

var noon = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)

// outageAfter plays events, which all happen at noon.
func outageAfter(events string) outage {
	out := outage{Now: noon}
	for e := range strings.FieldsSeq(events) {
		name, probe := strings.CutPrefix(e, "probe:")
		if probe {
			out = probed(out, false)
		}
		c := EndedCall{leasedAt: noon, probe: probe}
		switch name {
		case "lookup-fails", "lookup-answers":
			out = OutageAfterLookup(out, Reply{NotFound: name != "lookup-fails"})
			continue
		case "unknown", "same-key":
			c.evidence, c.again = unanswered, name == "same-key"
		case "answer":
			c.evidence = answered
		case "old-answer":
			c.evidence, c.leasedAt = answered, noon.Add(-time.Second)
		}
		out = OutageAfterCall(out, c)
	}
	return out
}

func TestOutageRules_PauseAndProbes(t *testing.T) {
	four := strings.Repeat("unknown ", 4)
	five := four + "unknown "
	for _, c := range []struct {
		events string
		wait   time.Duration // until the next probe, or 0 if not paused
	}{
		{four, 0},
		{five, time.Second},
		{four + "answer " + four, 0},
		{four + "old-answer unknown", 0},
		{four + "refused unknown", time.Second},
		{"unknown " + strings.Repeat("same-key ", 10), 0},
		{five + five, time.Second},
		{five + "old-answer", time.Second},
		{five + "probe:answer", 0},
		{five + "probe:unknown probe:unknown", 4 * time.Second},
		{five + "probe:unknown probe:refused", 2 * time.Second},
		{five + "probe:unknown probe:answer " + five, time.Second},
		{five + strings.Repeat("probe:unknown ", 100), maxProbeWait},
		{five + "lookup-answers", time.Second},
		{five + "lookup-fails", 30 * time.Second},
		{"unknown lookup-fails " + four, 30 * time.Second},
		{"lookup-fails " + five, time.Second},
		{five + "lookup-fails " + strings.Repeat("probe:unknown ", 4), 64 * time.Second},
		{five + "lookup-fails " + strings.Repeat("probe:unknown ", 4) + "lookup-answers", 2 * time.Second},
	} {
		out := outageAfter(c.events)
		if out.Paused() != (c.wait > 0) || out.Paused() && out.ProbeAt.Sub(noon) != c.wait {
			t.Errorf("%s: got %+v, want a wait of %v", c.events, out, c.wait)
		}
	}
}

// fail offers r once a second for d, lets each probe fail, and returns the outage after that.
func fail(out outage, d time.Duration, r func(now time.Time) *row) outage {
	for end := out.Now.Add(d); out.Now.Before(end); out.Now = out.Now.Add(time.Second) {
		if r := r(out.Now); admit(out, RecentCalls{}, r, out.Now) != admitNone {
			out = OutageAfterCall(probed(out, out.IsNew(r)), EndedCall{evidence: unanswered, probe: true})
		}
	}
	return out
}

func oldKey(time.Time) *row     { return &row{} }
func newKey(now time.Time) *row { return &row{CreatedAt: now} }

func TestOutageRules_AnHourMakesFewCases(t *testing.T) {
	paused := outageAfter(strings.Repeat("unknown ", maxStreak))
	for name, c := range map[string]struct {
		out  outage
		want int // the manual's figures
	}{
		"a backlog":               {fail(paused, time.Hour, oldKey), 24},
		"steady traffic":          {fail(paused, time.Hour, newKey), 24},
		"a backlog, then traffic": {fail(fail(paused, 30*time.Minute, oldKey), 30*time.Minute, newKey), 31},
	} {
		if c.out.Streak != c.want {
			t.Errorf("%s: %d cases, want %d", name, c.out.Streak, c.want)
		}
	}
}

func TestOutageRules_APartialOutageMakesFewCases(t *testing.T) {
	// hour makes up to ten calls a second, and returns the unknown outcomes and the calls that were held back.
	hour := func(u Rules, out *outage, fails func(call int) bool) (cases, held int) {
		for calls, end := 0, out.Now.Add(time.Hour); out.Now.Before(end); out.Now = out.Now.Add(time.Second / 10) {
			r := &row{CreatedAt: out.Now, Now: out.Now}
			step := Step{Probe: out.Paused(), NewKey: out.Paused()}
			if admit(*out, RecentCalls{}, r, out.Now) == admitNone {
				held++
				continue
			}
			if step.Probe {
				*out = probed(*out, true)
			}
			re := Reply{Finding: Happened}
			if calls++; fails(calls) {
				re.Finding, cases = MayHaveHappened, cases+1
			}
			*out = OutageAfterCall(*out, u.EndCall(r, step, re, false))
		}
		return cases, held
	}
	every := func(n int) func(int) bool { return func(call int) bool { return call%n == 0 } }
	random := rand.New(rand.NewPCG(testenv.Seed(t), 0))
	for name, fails := range map[string]func(int) bool{
		"every second call": every(2),
		"every third call":  every(3),
		"most, by chance":   func(int) bool { return random.IntN(10) < 7 },
	} {
		out := outage{Now: noon}
		if cases, _ := hour(Rules{}, &out, fails); cases > 100 {
			t.Errorf("%s: %d cases", name, cases)
		}
		if _, held := hour(Rules{}, &out, func(int) bool { return false }); held > 3000 || out.Score > 0 {
			t.Errorf("%s: afterwards %d calls were held back, and %+v is left", name, held, out)
		}
	}
	for name, c := range map[string]struct {
		Rules
		n int
	}{
		"few failures":  {Rules{}, 5},
		"a lookup":      {Rules{HasLookup: true}, 2},
		"deduplication": {Rules{DedupWindow: time.Hour}, 2},
	} {
		if _, held := hour(c.Rules, &outage{Now: noon}, every(c.n)); held > 0 {
			t.Errorf("%s: %d calls were held back", name, held)
		}
	}
}

func TestOutageRules_OldKeysDoNotDelayANewOne(t *testing.T) {
	out := fail(outageAfter(strings.Repeat("unknown ", maxStreak)), time.Hour, oldKey)
	if got := admit(out, RecentCalls{}, oldKey(out.Now), out.Now); got != admitNone {
		t.Errorf("an old key: %d", got)
	}
	if wait := out.ProbeTime(newKey(out.Now)).Sub(out.ProbedAt); wait != firstProbeWait {
		t.Errorf("a new key waits %v", wait)
	}
}

func TestOutageRules_Admit(t *testing.T) {
	paused := outageAfter(strings.Repeat("unknown ", maxStreak))
	due := paused
	due.Now = due.ProbeAt
	hanging := func(calls int, ago, slowest time.Duration) RecentCalls {
		seen := RecentCalls{Timeout: 30 * time.Second, slowest: slowest}
		for range calls {
			seen.Begin(noon.Add(-ago))
		}
		return seen
	}
	relieved := hanging(20, 5*time.Second, 0)
	relieved.End(EndedCall{evidence: answered}, 5*time.Second)
	resend := string(state.Resend)
	for name, c := range map[string]struct {
		out  outage
		seen RecentCalls
		row  row
		want admission
	}{
		"healthy":                        {want: admitCall},
		"a streak that is being stored":  {out: outageAfter("unknown unknown"), seen: RecentCalls{streak: 5, unstored: 3}, want: admitNone},
		"which an answer has broken":     {seen: RecentCalls{streak: 1, unstored: 9}, want: admitCall},
		"a streak that another ended":    {seen: RecentCalls{streak: 9}, want: admitCall},
		"paused":                         {out: paused, want: admitNone},
		"paused, after a refusal":        {out: paused, row: row{RoundAttempts: 1}, want: admitNone},
		"paused, in doubt already":       {out: paused, row: row{InDoubt: true}, want: admitCall},
		"paused, shown not to have been": {out: paused, row: row{Sent: 1, RoundAttempts: 1}, want: admitCall},
		"resent since the last probe":    {out: paused, row: row{Sent: 1, Cause: resend, ChangedAt: noon.Add(1)}, want: admitProbe},
		"resent before it":               {out: paused, row: row{Sent: 1, Cause: resend, ChangedAt: noon}, want: admitNone},
		"a probe is due":                 {out: due, seen: hanging(16, 5*time.Second, 0), want: admitProbe},
		"many calls are late":            {seen: hanging(16, 2*time.Second, time.Millisecond), want: admitNone},
		"a few are":                      {seen: hanging(15, 2*time.Second, time.Millisecond), want: admitCall},
		"a burst":                        {seen: hanging(500, time.Second, time.Millisecond), want: admitCall},
		"a target known to be slow":      {seen: hanging(500, 10*time.Second, 5*time.Second), want: admitCall},
		"no answer yet, for 2s":          {seen: hanging(16, 2*time.Second, 0), want: admitCall},
		"no answer yet, for 4s":          {seen: hanging(16, 4*time.Second, 0), want: admitNone},
		"one of them is answered":        {seen: relieved, want: admitCall},
		"calls that ignore the timeout":  {seen: hanging(16, time.Minute, 0), want: admitCall},
	} {
		if got := admit(c.out, c.seen, &c.row, noon); got != c.want {
			t.Errorf("%s: got %d, want %d", name, got, c.want)
		}
	}
}

func TestOutageRules_Evidence(t *testing.T) {
	broken := errors.New("broken")
	for _, c := range []struct {
		re   Reply
		want evidence
	}{
		{Reply{Finding: Happened}, answered},
		{Reply{Finding: Accepted}, answered},
		{Reply{Finding: Rejected, Err: broken}, answered},
		{Reply{Err: retry.Permanent(broken)}, answered},
		{Reply{Err: retry.Retryable(broken)}, noEvidence},
		{Reply{Err: broken}, unanswered},
		{Reply{Err: retry.NeedsPerson(broken)}, unanswered},
	} {
		if c.re.Classify(retry.Policy{}); evidenceOf(c.re) != c.want {
			t.Errorf("%+v: got %d, want %d", c.re, evidenceOf(c.re), c.want)
		}
	}
}
