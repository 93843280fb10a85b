package oncestore

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestManualHasTheTransitions(t *testing.T) {
	manual, err := os.ReadFile("../../../docs/operation-states.md")
	if err != nil {
		t.Fatal(err)
	}
	transitions := "| From | To | Who | When |\n|---|---|---|---|\n"
	for _, tr := range Transitions {
		var who []string
		for _, actor := range tr.By {
			who = append(who, string(actor))
		}
		for _, action := range tr.Actions {
			who = append(who, fmt.Sprintf("operator (%s)", action))
		}
		from := "`" + string(tr.From) + "`"
		if tr.From == None {
			from = "no record"
		}
		transitions += fmt.Sprintf("| %s | `%s` | %s | %s |\n", from, tr.To, strings.Join(who, ", "), tr.When)
	}
	if !strings.Contains(string(manual), "\n"+transitions+"\n") {
		t.Errorf("docs/operation-states.md must have this table:\n%s", transitions)
	}
}

func TestForbiddenMoveIsNotSaved(t *testing.T) {
	r := &Row{State: Unknown}
	r.Move(Processing, Event{Actor: Worker})
	r.Move(Succeeded, Event{Actor: Worker})
	if err := new(Store).Save(t.Context(), nil, r); err == nil || !strings.Contains(err.Error(), "from unknown to processing") {
		t.Errorf("got %v", err)
	}
}

func TestAllowed(t *testing.T) {
	for _, c := range []struct {
		row  Row
		want string
	}{
		{Row{State: Received}, "[resolve]"},
		{Row{State: Processing}, "[]"},
		{Row{State: Processing, Accepted: true}, "[resolve]"},
		{Row{State: RetryableFailed}, "[resolve]"},
		{Row{State: RetryableFailed, Attention: NeedsLimit}, "[resolve reopen]"},
		{Row{State: RetryableFailed, Attention: NeedsResend}, "[resolve resend]"},
		{Row{State: Unknown}, "[resolve resend]"},
		{Row{State: Unknown, Attention: NeedsBadResult}, "[resolve]"},
		{Row{State: Succeeded}, "[]"},
		{Row{State: Succeeded, Attention: NeedsRepeated}, "[resolve dismiss]"},
		{Row{State: PermanentFailed}, "[reopen]"},
		{Row{State: PermanentFailed, Erased: true}, "[]"},
		{Row{State: PermanentFailed, Attention: NeedsFailed}, "[resolve reopen dismiss]"},
		{Row{State: PermanentFailed, Attention: NeedsContradiction}, "[resolve dismiss]"},
		{Row{State: PermanentFailed, Attention: NeedsRepeated}, "[resolve dismiss]"},
	} {
		if got := fmt.Sprint(Allowed(&c.row)); got != c.want {
			t.Errorf("%s, %q: got %s, want %s", c.row.State, c.row.Attention, got, c.want)
		}
	}
}
