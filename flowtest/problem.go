package flowtest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
)

// The kinds of [Problem].
const (
	// DeadLetter is a message that is parked for a person.
	DeadLetter = "dead letter"
	// Unknown is an operation that may have taken effect.
	Unknown = "unknown"
	// NeedsPerson is any other operation that is listed for a person, or a key that came with two inputs.
	NeedsPerson = "needs a person"
	// Retrying is a message, a call or a hook that has failed, and waits for another attempt.
	Retrying = "retrying"
)

// A Problem is a message or an operation that has not ended well.
type Problem struct {
	Kind string
	// Name is the consumer's or the operation's, and ID is the message's id or the operation's key.
	Name, ID string
	// Type is the message's.
	Type string
	// Reason is why it needs a person, such as "permanent". It is empty while time alone may resolve the problem.
	Reason string
	// Error is the text of its last error.
	Error string
}

// String writes p as Go, to be given to [Flow.Expect].
func (p Problem) String() string {
	var fields []string
	if kind, ok := kindNames[p.Kind]; ok {
		fields = append(fields, "Kind: flowtest."+kind)
	}
	for _, f := range [][2]string{{"Name", p.Name}, {"ID", p.ID}, {"Type", p.Type}, {"Reason", p.Reason}, {"Error", p.Error}} {
		if f[1] != "" {
			fields = append(fields, fmt.Sprintf("%s: %q", f[0], f[1]))
		}
	}
	return "flowtest.Problem{" + strings.Join(fields, ", ") + "}"
}

var kindNames = map[string]string{DeadLetter: "DeadLetter", Unknown: "Unknown", NeedsPerson: "NeedsPerson", Retrying: "Retrying"}

type expectation struct {
	Problem
	met bool
}

func (e *expectation) covers(p Problem) bool {
	fits := func(want, got string) bool { return want == "" || want == got }
	return e.Kind == p.Kind && fits(e.Name, p.Name) && fits(e.ID, p.ID) && fits(e.Type, p.Type) && fits(e.Reason, p.Reason) &&
		strings.Contains(p.Error, e.Error)
}

// Expect lets the problems that fit p pass, and fails the test at its end if no Run or Advance has left one.
// Kind is required. Other fields fit anything if they are empty, and Error fits a text that contains it.
//
// Any other problem fails the test: at once if it needs a person, and otherwise if it is still there when the test ends.
func (f *Flow) Expect(p Problem) {
	f.t.Helper()
	if kindNames[p.Kind] == "" {
		f.t.Fatalf("flowtest: Expect: the Kind is %q; use DeadLetter, Unknown, NeedsPerson or Retrying", p.Kind)
	}
	f.expected = append(f.expected, &expectation{Problem: p})
}

// Problems returns those that are open, expected or not.
func (f *Flow) Problems() []Problem {
	f.t.Helper()
	problems, err := f.problems(f.t.Context())
	f.must(err)
	return problems
}

func (f *Flow) problems(ctx context.Context) (all []Problem, err error) {
	for _, d := range f.databases {
		if err := d.findSchemas(ctx); err != nil {
			return nil, err
		}
		for _, s := range d.schemas {
			found, err := s.Problems(ctx)
			if err != nil {
				return nil, d.wrap(err)
			}
			for _, p := range found {
				all = append(all, Problem(p))
			}
		}
	}
	return all, nil
}

// check returns the unexpected problems as an error. Before the end, those that time may resolve are left out.
func (f *Flow) check(ctx context.Context, end bool) error {
	problems, err := f.problems(ctx)
	var unexpected []string
	for _, p := range problems {
		expected := false
		for _, e := range f.expected {
			if e.covers(p) {
				e.met, expected = true, true
			}
		}
		if !expected && (end || p.Reason != "") {
			unexpected = append(unexpected, p.String())
		}
	}
	if n := len(unexpected); n > shownLines {
		unexpected = append(unexpected[:shownLines], fmt.Sprintf("and %d more", n-shownLines))
	}
	if err != nil || unexpected == nil {
		return err
	}
	advice := "if that is right, give them to Expect first"
	if end {
		advice = "Advance until they are resolved, or give them to Expect"
	}
	return fmt.Errorf("the flow leaves problems that the test does not expect; %s:\n%s", advice, strings.Join(unexpected, "\n"))
}

func (f *Flow) checkAtEnd(ctx context.Context) {
	f.t.Helper()
	err := f.check(ctx, true)
	for _, e := range f.expected {
		if !e.met {
			err = errors.Join(err, fmt.Errorf("the test expects %s, and the flow never left one", e.Problem))
		}
	}
	if err != nil {
		f.t.Errorf("flowtest: %v", err)
	}
}

const shownLines = 40

// An account is the flow's last steps, which a failed test logs.
type account struct {
	lines   []string
	dropped int
}

func (a *account) add(at time.Duration, format string, args ...any) {
	a.lines = append(a.lines, fmt.Sprintf("+%v ", at.Round(time.Millisecond))+fmt.Sprintf(format, args...))
	if len(a.lines) > shownLines {
		a.lines, a.dropped = a.lines[1:], a.dropped+1
	}
}

func (a *account) String() string {
	switch {
	case len(a.lines) == 0:
		return "the flow took no step"
	case a.dropped > 0:
		return fmt.Sprintf("what happened last, after %d earlier lines:\n%s", a.dropped, strings.Join(a.lines, "\n"))
	}
	return "what happened:\n" + strings.Join(a.lines, "\n")
}
