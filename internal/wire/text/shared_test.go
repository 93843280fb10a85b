package text_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/wire/text"
)

func FuzzSharedStart(f *testing.F) {
	for _, shared := range []string{"", "short", strings.Repeat("line\n", 500), strings.Repeat("é", 5000), strings.Repeat("\x80", 900)} {
		f.Add([]byte(shared), []byte("a"), []byte("b"))
		f.Add([]byte(shared), []byte(""), []byte("more"))
	}
	f.Fuzz(func(t *testing.T, shared, endA, endB []byte) {
		if len(endB) == 0 || len(endA) > 0 && endA[0] == endB[0] {
			return
		}
		start := text.SharedStart(append(bytes.Clone(shared), endA...), append(bytes.Clone(shared), endB...))
		if start > len(shared) || len(shared)-start > 720 || bytes.Count(shared[start:], []byte("\n")) > 12 {
			t.Errorf("it starts at %d of %d", start, len(shared))
		}
	})
}
