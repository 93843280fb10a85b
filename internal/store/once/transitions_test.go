package oncestore

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/state"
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
	r := &Row{State: state.Unknown}
	r.Move(state.Processing, Event{Actor: Worker})
	r.Move(state.Succeeded, Event{Actor: Worker})
	if err := new(Store).Save(t.Context(), nil, r); err == nil || !strings.Contains(err.Error(), "from unknown to processing") {
		t.Errorf("got %v", err)
	}
}

func TestAllowed(t *testing.T) {
	for _, c := range []struct {
		row  Row
		want string
	}{
		{Row{State: state.Received}, "[resolve]"},
		{Row{State: state.Processing}, "[]"},
		{Row{State: state.Processing, Accepted: true}, "[resolve]"},
		{Row{State: state.RetryableFailed}, "[resolve]"},
		{Row{State: state.RetryableFailed, Attention: state.OperationLimit}, "[resolve reopen]"},
		{Row{State: state.RetryableFailed, Attention: state.OperationResend}, "[resolve resend]"},
		{Row{State: state.Unknown}, "[resolve resend]"},
		{Row{State: state.Unknown, Attention: state.OperationBadResult}, "[resolve]"},
		{Row{State: state.Succeeded}, "[]"},
		{Row{State: state.Succeeded, Attention: state.OperationRepeated}, "[resolve dismiss]"},
		{Row{State: state.PermanentFailed}, "[reopen]"},
		{Row{State: state.PermanentFailed, Erased: true}, "[]"},
		{Row{State: state.PermanentFailed, Attention: state.OperationFailed}, "[resolve reopen dismiss]"},
		{Row{State: state.PermanentFailed, Attention: state.OperationContradiction}, "[resolve dismiss]"},
		{Row{State: state.PermanentFailed, Attention: state.OperationRepeated}, "[resolve dismiss]"},
	} {
		if got := fmt.Sprint(Allowed(&c.row)); got != c.want {
			t.Errorf("%s, %q: got %s, want %s", c.row.State, c.row.Attention, got, c.want)
		}
	}
}
