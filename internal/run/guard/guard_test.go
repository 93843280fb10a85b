package guard_test

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/run/guard"
)

type stockError struct{ cause error }

func (e *stockError) Error() string { return "no stock" }
func (e *stockError) Unwrap() error { return e.cause }

type rashIs struct{ error }

func (rashIs) Is(target error) bool { return target.(*stockError).cause == nil }

type exiting struct{}

func (exiting) Error() string { runtime.Goexit(); return "" }

type selfPanicking struct{}

func (e selfPanicking) Error() string { panic(e) }

func TestUsersCodeBecomesAFailure(t *testing.T) {
	cycle := &stockError{}
	cycle.cause = cycle
	for name, c := range map[string]struct {
		fn   func() error
		want string
	}{
		"panic":             {func() error { panic("secret") }, "the hook panicked"},
		"unprintable panic": {func() error { panic(selfPanicking{}) }, "the hook panicked"},
		"Goexit":            {func() error { runtime.Goexit(); return nil }, "ended its goroutine"},
		"wrapped nil":       {func() error { return fmt.Errorf("reserve: %w", (*stockError)(nil)) }, "nil *guard_test.stockError"},
		"joined nil":        {func() error { return errors.Join(io.EOF, (*stockError)(nil)) }, "nil *guard_test.stockError"},
		"cycle":             {func() error { return cycle }, "wraps itself"},
		"Is panics":         {func() error { return rashIs{errors.New("secret")} }, "fails when it is read"},
		"Error exits":       {func() error { return exiting{} }, "fails when it is read"},
		"Error panics":      {func() error { return selfPanicking{} }, "fails when it is read"},
	} {
		t.Run(name, func(t *testing.T) {
			failure, ok := errors.AsType[*guard.Failure](guard.Call("the hook", c.fn))
			if !ok || !strings.Contains(failure.Summary, c.want) || strings.Contains(failure.Summary, "secret") {
				t.Errorf("got %#v, want a summary with %q and no data", failure, c.want)
			}
		})
	}
}

func TestSoundResultsPassUnchanged(t *testing.T) {
	for _, want := range []error{nil, io.EOF, &stockError{}, errors.Join(&stockError{io.EOF}, io.EOF)} {
		if got := guard.Call("the hook", func() error { return want }); got != want { //nolint:errorlint // the very same value
			t.Errorf("got %v, want %v", got, want)
		}
	}
}
