package text

import (
	"bytes"
	"unicode/utf8"
)

// SharedStart returns how many bytes to leave out at the start of both a and b, so that their first difference
// shows within a few lines. It is 0 if that is so already, or if they are equal.
func SharedStart(a, b []byte) int {
	const lines, reach = 4, 240
	if bytes.Equal(a, b) {
		return 0
	}
	same := 0
	for same < min(len(a), len(b)) && a[same] == b[same] {
		same++
	}
	if same <= 3*reach && bytes.Count(a[:same], []byte("\n")) <= 3*lines {
		return 0
	}
	start := same
	for passed := 0; start > max(same-reach, 0); start-- {
		if a[start-1] == '\n' {
			if passed++; passed == lines {
				return start
			}
		}
	}
	for n := 1; n < utf8.UTFMax && start > 0 && !utf8.RuneStart(a[start]); n++ {
		start--
	}
	return start
}
