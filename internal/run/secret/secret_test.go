package secret

import (
	"os"
	"path/filepath"
	"testing"
)

func TestFile_DropsOnlyWhatEditorsAdd(t *testing.T) {
	path := filepath.Join(t.TempDir(), "password")
	for saved, want := range map[string]string{
		"pw": "pw", "\ufeffpw\r\n": "pw", "pw\n\n \t\n": "pw", " p w \n": " p w ", "one\ntwo\n": "one\ntwo",
		"\xff\xfep\x00\xf3\x00\r\x00\n\x00": "pó",
	} {
		if err := os.WriteFile(path, []byte(saved), 0o600); err != nil {
			t.Fatal(err)
		}
		if got, err := File(path)(t.Context()); got != want || err != nil {
			t.Errorf("%q is read as %q, %v; want %q", saved, got, err, want)
		}
	}
}
