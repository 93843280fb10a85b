// Package textfile reads text as people's editors and shells save it.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrNotUTF8 is wrapped by the error for bytes that are not text in an encoding that [Decode] reads.
var ErrNotUTF8 = errors.New("not UTF-8 text; save it as UTF-8")

// Decode returns data as UTF-8 without a byte order mark. data is UTF-8, or UTF-16 with such a mark.
// The error names the first bad line and quotes none of it.
func Decode(data []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	n := 0
	for line := range bytes.Lines(text) {
		n++
		// The decoder puts U+FFFD for broken UTF-16. NUL is a sign of UTF-32, or of UTF-16 without its mark.
		if !utf8.Valid(line) || bytes.IndexByte(line, 0) >= 0 || bytes.Contains(line, replacement) && !bytes.HasSuffix(data, text) {
			return nil, fmt.Errorf("line %d is %w", n, ErrNotUTF8)
		}
	}
	return text, nil
}

var replacement = []byte("\ufffd")

// Read decodes the file at path, which may have up to limit bytes. Its errors name the file.
func Read(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is over %d bytes", path, limit)
	}
	text, err := Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}
