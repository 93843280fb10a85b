package decide

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/run/task"
	"github.com/postroom/postroom/internal/state"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

type serverError string

func (e serverError) Error() string    { return "SQLSTATE " + string(e) }
func (e serverError) SQLState() string { return string(e) }

var (
	errBoom     = errors.New("boom")
	errDeadlock = serverError("40P01")
	errNoTable  = serverError("42P01")
	now         = time.Unix(1_000_000, 0)
	at          = Moment{Now: now, Jitter: 0.5, Poll: time.Second}
)

func TestFailureOf(t *testing.T) {
	handler, errTx := &Failure{Err: errBoom, Culprit: 2}, errors.New("tx")
	for i, c := range []struct {
		handler *Failure
		tx      TxState
		want    Failure
	}{
		{handler, TxIntact, *handler},
		{handler, TxAborted, *handler},
		{nil, TxAborted, Failure{Err: errSwallowed, Culprit: NoCulprit}},
		{handler, TxEndedBySQL, Failure{Err: errLeaked, Culprit: NoCulprit, Leaked: true}},
		{handler, TxEndedByCall, Failure{Err: errEnded, Culprit: NoCulprit}},
		{nil, TxEndedByCall, Failure{Err: errEnded, Culprit: NoCulprit}},
		{nil, TxReadOnly, Failure{Err: errTx, Culprit: NoCulprit}},
		{nil, TxRefused, Failure{Err: errTx, Culprit: NoCulprit}},
		{nil, TxLost, Failure{Err: errTx, Culprit: NoCulprit, Lost: true}},
		{handler, TxLost, Failure{Err: errBoom, Culprit: NoCulprit, Lost: true}},
	} {
		got := FailureOf(c.handler, c.tx, errTx)
		if !errors.Is(got.Err, c.want.Err) || got.Culprit != c.want.Culprit || got.Lost != c.want.Lost || got.Leaked != c.want.Leaked {
			t.Errorf("case %d: got %+v, want %+v", i, got, c.want)
		}
	}
	if f := FailureOf(nil, TxIntact, nil); f != nil {
		t.Errorf("a success is %+v", f)
	}
}

func TestRepeats(t *testing.T) {
	one, many := Run{Messages: 1}, Run{Messages: 3}
	for name, c := range map[string]struct {
		failure Failure
		run     Run
		want    []Step
	}{
		"an error":                   {Failure{Err: errBoom}, one, []Step{ParkMessages}},
		"an error in a batch":        {Failure{Err: errBoom}, many, []Step{SplitBatch}},
		"a leak in a batch":          {Failure{Err: errBoom, Leaked: true}, many, []Step{ParkMessages}},
		"a deadlock":                 {Failure{Err: errDeadlock}, one, []Step{RunAgain, RunAgain, RunAgain, RunAgain, ParkMessages}},
		"a deadlock in a batch":      {Failure{Err: errDeadlock}, many, []Step{SplitBatch}},
		"a lost connection":          {Failure{Err: errBoom, Lost: true}, one, []Step{Reconnect, Reconnect, Reconnect, Reconnect, ParkMessages}},
		"a timeout":                  {Failure{Err: errBoom, Code: CodeTimeout}, one, []Step{ParkMessages}},
		"a timeout in an outage":     {Failure{Err: errBoom, Code: CodeTimeout}, Run{Messages: 1, Outage: true}, []Step{WaitForDatabase}},
		"a missing table":            {Failure{Err: errNoTable}, one, []Step{WaitForDeployment}},
		"a missing table in a batch": {Failure{Err: errNoTable}, many, []Step{SplitBatch}},
		"undecodable, whatever else": {Failure{Err: errors.Join(errNoTable, outbox.ErrUndecodable)}, one, []Step{ParkMessages}},
	} {
		var r Repeats
		for i, want := range c.want {
			if got := r.Next(&c.failure, c.run); got != want {
				t.Errorf("%s: step %d is %d, want %d", name, i, got, want)
			}
		}
	}
}

func TestSplit(t *testing.T) {
	for culprit, want := range map[int]string{NoCulprit: "[[0] [1 2]]", 0: "[[0] [1 2]]", 1: "[[0] [1] [2]]", 2: "[[0 1] [2]]"} {
		if got := fmt.Sprint(Split([]int{0, 1, 2}, culprit)); got != want {
			t.Errorf("with culprit %d, got %s, want %s", culprit, got, want)
		}
	}
}

func TestParkings(t *testing.T) {
	policy := retry.Policy{MaxAttempts: 3, BaseWait: 4 * time.Second, MaxWait: time.Minute, MaxElapsed: time.Hour, Budget: new(retry.Budget)}
	fresh, late, lifted := Message{Policy: policy}, Message{Policy: policy, Deadline: now}, Message{Policy: policy, Deadline: now, NoDeadline: true}
	old := Message{Policy: policy, Failures: 1, FailingFor: time.Hour}
	park := func(m Message, err error) *Parking { return Park(m, &Failure{Err: err}, at) }
	for i, c := range []struct {
		got  *Parking
		want string
	}{
		{park(fresh, errBoom), "retrying 3s attempted"},
		{park(fresh, retry.Permanent(errBoom)), "dead permanent 0s attempted"},
		{park(fresh, outbox.ErrUndecodable), "dead undecodable 0s attempted"},
		{park(Message{Policy: policy, Failures: 2}, errBoom), "dead attempts 0s attempted"},
		{park(old, errBoom), "dead time_limit 0s attempted"},
		{park(late, errBoom), "dead deadline 0s attempted"},
		{park(lifted, errBoom), "retrying 3s attempted"},
		{park(fresh, &task.Waiting{Operation: "charge"}), "waiting 30s"},
		{park(fresh, &task.Waiting{Operation: "charge", After: time.Millisecond}), "waiting 1s"},
		{park(fresh, &task.Waiting{Operation: "charge", After: time.Hour}), "waiting 5m0s"},
		{Overdue(late, now), "dead deadline 0s"},
		{Overdue(Message{Policy: retry.Policy{Deadline: time.Hour}, Time: now.Add(-time.Hour)}, now), "dead deadline 0s"},
		{Overdue(lifted, now), ""},
		{Overdue(fresh, now), ""},
		{EmptyBudget(fresh, "", 2*time.Second, at), "queued 3s"},
		{EmptyBudget(old, "", 2*time.Second, at), "dead budget 0s"},
		{Crashed(2, 3), ""},
		{Crashed(3, 3), "dead crashed 0s"},
	} {
		var got string
		if p := c.got; p != nil {
			got = strings.Join(strings.Fields(fmt.Sprintf("%s %s %v", p.State(), p.Reason, p.Wait)), " ")
			if p.Attempted {
				got += " attempted"
			}
		}
		if got != c.want {
			t.Errorf("case %d: got %q, want %q", i, got, c.want)
		}
	}
}

func TestStall_BacksOffUpToABound(t *testing.T) {
	f, at := &Failure{Err: errors.New("no such table")}, Moment{Poll: 250 * time.Millisecond}
	for stalls, want := range map[int]time.Duration{0: time.Second, 2: 2250 * time.Millisecond, 9: maxStallWait, 1 << 30: maxStallWait} {
		if p := Stall(stalls, f, at); p.Wait != want || p.Attempted || p.Reason != "" {
			t.Errorf("after %d stalls: %+v, want a wait of %v", stalls, p, want)
		}
	}
}

// Batches with some bad messages meet passing troubles. Whatever the mix, the good ones are applied in order at
// no cost, and each bad one uses exactly its attempts.
func TestModel(t *testing.T) {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("POSTROOM_SEED"), "1"), 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("POSTROOM_SEED=%d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	for range 2000 {
		var (
			policy               = retry.Policy{MaxAttempts: 1 + random.IntN(4), BaseWait: time.Second, MaxWait: time.Minute}
			batch, good, applied []int
			bad, failures        = map[int]bool{}, map[int]int{}
			run                  func([]int)
		)
		for m := range 1 + random.IntN(20) {
			if batch, bad[m] = append(batch, m), random.IntN(5) == 0; !bad[m] {
				good = append(good, m)
			}
		}
		run = func(batch []int) {
			var repeats Repeats
			for troubles := random.IntN(min(MaxLost, MaxContention)); ; troubles-- {
				f := &Failure{Err: errBoom, Culprit: slices.IndexFunc(batch, func(m int) bool { return bad[m] })}
				switch {
				case troubles > 0:
					f = &[]Failure{{Err: errDeadlock}, {Err: errNoTable}, {Err: errBoom, Lost: true}}[random.IntN(3)]
					f.Culprit = NoCulprit
				case f.Culprit == NoCulprit:
					applied = append(applied, batch...)
					return
				case random.IntN(2) == 0:
					f.Culprit = NoCulprit // as from a batch handler
				}
				switch repeats.Next(f, Run{Messages: len(batch), Outage: random.IntN(4) == 0}) {
				case SplitBatch:
					for _, part := range Split(batch, f.Culprit) {
						run(part)
					}
					return
				case ParkMessages:
					p := Park(Message{Policy: policy, Failures: failures[batch[0]]}, f, Moment{Now: now, Jitter: random.Float64()})
					if len(batch) != 1 || !p.Attempted || p.Wait > policy.MaxWait {
						t.Fatalf("%v is parked as %+v", batch, p)
					}
					if failures[batch[0]]++; p.State() == state.Dead {
						return
					}
				}
			}
		}
		run(batch)
		if !slices.Equal(applied, good) {
			t.Fatalf("applied %v, want %v", applied, good)
		}
		for m, isBad := range bad {
			if isBad && failures[m] != policy.MaxAttempts || !isBad && failures[m] != 0 {
				t.Fatalf("message %d (bad: %v) used %d of %d attempts", m, isBad, failures[m], policy.MaxAttempts)
			}
		}
	}
}
