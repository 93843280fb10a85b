package textfile

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestDecode_ReadsWhatEditorsSave(t *testing.T) {
	for saved, want := range map[string]string{
		"": "", "\ufeff": "", "ó\r\n": "ó\r\n", "\ufeffó": "ó", "a\ufffd": "a\ufffd", "\ufeffa\ufffd": "a\ufffd",
		"\xff\xfeL\x00\xf3\x00": "Ló", "\xfe\xff\x00L\x00\xf3": "Ló", "\xff\xfe\x3d\xd8\x00\xde": "😀",
	} {
		if got, err := Decode([]byte(saved)); string(got) != want || err != nil {
			t.Errorf("%q is read as %q, %v; want %q", saved, got, err, want)
		}
	}
}

func TestDecode_RefusesOtherEncodingsByLine(t *testing.T) {
	for saved, line := range map[string]string{
		"a\nL\xf3pez": "line 2", "\ufeffL\xf3pez": "line 1", "a\x00b\x00": "line 1", "\xff\xfe\x00\x00a\x00\x00\x00": "line 1",
		"\xff\xfe\n\x00\x3d\xd8a\x00": "line 2", "\xff\xfea\x00b": "line 1",
	} {
		if got, err := Decode([]byte(saved)); !errors.Is(err, ErrNotUTF8) || !strings.Contains(err.Error(), line) {
			t.Errorf("%q is read as %q, %v; want a refusal of %s", saved, got, err, line)
		}
	}
}

func TestRead_NamesTheFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "names")
	if err := os.WriteFile(path, []byte("L\xf3pez"), 0o600); err != nil {
		t.Fatal(err)
	}
	for limit, want := range map[int64]string{4: " is over 4 bytes", 5: ": line 1 is not UTF-8"} {
		if _, err := Read(path, limit); err == nil || !strings.Contains(err.Error(), path+want) {
			t.Errorf("with a limit of %d: %v", limit, err)
		}
	}
}
