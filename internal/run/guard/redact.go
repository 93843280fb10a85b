package guard

import "strings"

// Redact returns err, or if it is a [Failure] one that may be logged: its summary and the place of the panic.
func Redact(err error) error {
	f, ok := err.(*Failure) //nolint:errorlint // it takes the result of Call
	if !ok {
		return err
	}
	// A frame is a line with the function and one with its place. The first are debug.Stack's and the guard's.
	lines := strings.Split(f.Stack, "\n")
	for i := 5; i+1 < len(lines); i += 2 {
		if !strings.HasPrefix(lines[i], "panic(") && !strings.HasPrefix(lines[i], "runtime.") {
			place, _, _ := strings.Cut(strings.TrimSpace(lines[i+1]), " +0x")
			return &Failure{Summary: f.Summary + " at " + place}
		}
	}
	return &Failure{Summary: f.Summary}
}
