package decide

import (
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/state"
	oncestore "github.com/postroom/postroom/internal/store/once"
	"github.com/postroom/postroom/retry"
)

func testRules() Rules {
	return Rules{Policy: retry.Background(), Timeout: time.Minute, Lease: time.Minute, HasLookup: true, HasHook: true,
		EscalateAfter: time.Hour}
}

func TestTake(t *testing.T) {
	paused := outageAfter(strings.Repeat("unknown ", maxStreak))
	probeDue := paused
	probeDue.Now = paused.ProbeAt
	for name, c := range map[string]struct {
		row       row
		caller    bool
		want      Step
		to        state.State
		attention state.Reason
	}{
		"a new key":                   {row: row{State: state.Received}, want: Step{Save: true, Job: CallJob}, to: state.Processing},
		"held back":                   {row: row{State: state.Received, Outage: paused}, want: Step{Wait: true}, to: state.Received},
		"a failover is undecided":     {row: row{State: state.Received, History: oncestore.History{Undecided: true}}, want: Step{Wait: true}, to: state.Received},
		"from before a loss":          {row: row{State: state.Received, History: oncestore.History{DetectedAt: noon}}, want: Step{Save: true, Job: LookupJob}, to: state.Unknown},
		"a probe":                     {row: row{State: state.Received, Outage: probeDue}, want: Step{Save: true, Job: CallJob, Probe: true}, to: state.Processing},
		"past its deadline":           {row: row{State: state.Received, Deadline: noon}, want: Step{Save: true}, to: state.RetryableFailed, attention: state.OperationLimit},
		"an expired lease":            {row: row{State: state.Processing}, caller: true, want: Step{Save: true}, to: state.Unknown},
		"unknown":                     {row: row{State: state.Unknown}, want: Step{Save: true, Job: LookupJob}, to: state.Unknown},
		"unknown, for a caller":       {row: row{State: state.Unknown}, caller: true, want: Step{Save: true}, to: state.Unknown},
		"a hook is due":               {row: row{State: state.Succeeded, HookDue: true}, want: Step{Save: true, Job: HookJob}, to: state.Succeeded},
		"a caller hears of a failure": {row: row{State: state.PermanentFailed, Attention: state.OperationFailed}, caller: true, want: Step{Save: true}, to: state.PermanentFailed},
		"a late report forbids the call": {
			row:  row{State: state.Received, Reports: true, LateReports: []oncestore.Event{{Report: string(Happened)}}},
			want: Step{Save: true, Job: HookJob}, to: state.Succeeded,
		},
	} {
		r := &c.row
		r.Now, r.NextAt, r.ChangedAt = noon, noon, noon
		got := testRules().Take(r, Taker{Token: "mine", Caller: c.caller, Now: noon})
		if got != c.want || r.State != c.to || r.Attention != c.attention || r.Err() != nil {
			t.Errorf("%s: got %+v, %s, %q, %v", name, got, r.State, r.Attention, r.Err())
		}
	}
}

func TestAfterCall(t *testing.T) {
	for name, c := range map[string]struct {
		token        string
		events       int
		finding      Finding
		save, report bool
	}{
		"it holds the lease":           {"mine", 0, Happened, true, false},
		"it has lost the lease":        {"", 1, Happened, true, true},
		"an earlier try has committed": {"", 2, Happened, false, false},
		"the lease never committed":    {"", 0, NotCalled, false, false},
		"a failover lost the lease":    {"", 0, Happened, true, true},
	} {
		r := &row{State: state.Processing, Token: c.token, TokenEvents: c.events, Now: noon}
		save := testRules().AfterCall(r, Attempt{Token: "mine", Number: 1}, Reply{Finding: c.finding})
		if save != c.save || r.Reports != c.report || r.State.Final() != (c.token != "") {
			t.Errorf("%s: save is %v, and the row %+v", name, save, r)
		}
	}
}
