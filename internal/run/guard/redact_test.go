package guard_test

import (
	"errors"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/run/guard"
)

func TestRedact(t *testing.T) {
	var none map[int]int
	for _, fail := range []func(){func() { panic("secret") }, func() { none[0] = 1 }, func() { runtime.Goexit() }} {
		text := guard.Redact(guard.Call("the hook", func() error { fail(); return nil })).Error()
		if strings.Contains(text, "secret") || strings.Contains(text, "\n") || !strings.Contains(text, "redact_test.go:") {
			t.Errorf("got %q, want one line with the place and no value", text)
		}
	}
}

func TestEach_GoesOnAfterAFailure(t *testing.T) {
	var ran, failed []int
	guard.Each("the hook", 5, func(i int) error {
		switch ran = append(ran, i); i {
		case 1:
			runtime.Goexit()
		case 2:
			return errors.New("no")
		case 4:
			panic("no")
		}
		return nil
	}, func(i int, _ error) { failed = append(failed, i) })
	if !slices.Equal(ran, []int{0, 1, 2, 3, 4}) || !slices.Equal(failed, []int{1, 2, 4}) {
		t.Errorf("ran %v, and %v failed", ran, failed)
	}
}
