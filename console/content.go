package console

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/postroom/postroom/internal/wire/text"
)

// What one page shows of a payload. The rest is in its download.
const (
	maxShownText  = 64 << 10
	maxShownHex   = 8 << 10
	maxShownLines = 2000
	// Indenting is quadratic in the depth of nesting, so deeper JSON is shown as text.
	maxJSONDepth = 64
)

// A form is a way to show bytes.
type form string

const (
	// formDecoded is the JSON that a schema registry made of the bytes.
	formDecoded form = "decoded"
	formJSON    form = "json"
	formText    form = "text"
	formHex     form = "hex"
)

// A rendering is bytes made fit for a page.
type rendering struct {
	Form  form
	Forms []form // those that suit these bytes
	Lines []line
	Size  int64
	// Cut means that the end is left out, and Skipped the start, which the other side shares.
	Cut, Skipped bool
}

type line struct {
	Text    string
	Differs bool
}

// render shows data in the wanted form if that suits it, and else in the best one.
func render(data []byte, want form) rendering {
	r, body := prepare(data, want)
	r.fill(body, 0)
	return r
}

// compare renders both sides in one form, from just before their first difference, and marks the lines that differ.
func compare(a, b []byte, want form) (ra, rb rendering) {
	ra, bodyA := prepare(a, want)
	rb, bodyB := prepare(b, want)
	switch {
	case ra.Form != rb.Form && (ra.Form == formHex || rb.Form == formHex):
		return compare(a, b, formHex)
	case ra.Form != rb.Form, ra.Form == formJSON && bytes.Equal(bodyA, bodyB) && !bytes.Equal(a, b):
		return compare(a, b, formText)
	}
	start := text.SharedStart(bodyA, bodyB)
	ra.fill(bodyA, start)
	rb.fill(bodyB, start)
	markDifferences(ra.Lines, rb.Lines)
	return ra, rb
}

// prepare chooses the form, and returns the bytes to show in it.
func prepare(data []byte, want form) (_ rendering, body []byte) {
	r := rendering{Form: formHex, Forms: []form{formText, formHex}, Size: int64(len(data))}
	if isText(data) {
		r.Form = formText
	}
	var indented bytes.Buffer
	if len(data) <= 4*maxShownText && utf8.Valid(data) && shallow(data) && json.Indent(&indented, data, "", "  ") == nil {
		r.Form, r.Forms = formJSON, []form{formJSON, formText, formHex}
	}
	if want == formText || want == formHex {
		r.Form = want
	}
	if r.Form == formJSON {
		return r, bytes.TrimSpace(indented.Bytes())
	}
	return r, data
}

func (r *rendering) fill(body []byte, start int) {
	var shown string
	if r.Skipped = start > 0; r.Form == formHex {
		const width, offsetDigits = 16, 8
		start -= start % width
		r.Cut = len(body)-start > maxShownHex
		var dump strings.Builder
		for line := range strings.Lines(hex.Dump(body[start:min(len(body), start+maxShownHex)])) {
			fmt.Fprintf(&dump, "%08x%s", start, line[offsetDigits:])
			start += width
		}
		shown = strings.TrimSuffix(dump.String(), "\n")
	} else {
		shown, r.Cut = head(body[start:], maxShownText)
	}
	for words := range strings.SplitSeq(visible(shown), "\n") {
		if len(r.Lines) == maxShownLines {
			r.Cut = true
			break
		}
		r.Lines = append(r.Lines, line{Text: words})
	}
}

// head cuts data to limit bytes, between characters.
func head(data []byte, limit int) (s string, cut bool) {
	if len(data) <= limit {
		return string(data), false
	}
	end := limit
	for end > limit-utf8.UTFMax && !utf8.RuneStart(data[end]) {
		end--
	}
	return string(data[:end]), true
}

func isText(data []byte) bool {
	return utf8.Valid(data) && !bytes.ContainsFunc(data, func(r rune) bool {
		return unicode.IsControl(r) && r != '\n' && r != '\r' && r != '\t'
	})
}

func shallow(data []byte) bool {
	depth, quoted := 0, false
	for i := 0; i < len(data) && depth <= maxJSONDepth; i++ {
		switch c := data[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case !quoted && (c == '{' || c == '['):
			depth++
		case !quoted && (c == '}' || c == ']'):
			depth--
		}
	}
	return depth <= maxJSONDepth
}

// markDifferences marks each line that is not in the longest sequence that both sides share.
func markDifferences(a, b []line) {
	// shared[i*width+j] is the length of that sequence for a[i:] and b[j:].
	width := len(b) + 1
	shared := make([]uint16, (len(a)+1)*width)
	for i := len(a) - 1; i >= 0; i-- {
		for j := len(b) - 1; j >= 0; j-- {
			if a[i].Text == b[j].Text {
				shared[i*width+j] = shared[(i+1)*width+j+1] + 1
			} else {
				shared[i*width+j] = max(shared[(i+1)*width+j], shared[i*width+j+1])
			}
		}
	}
	for i, j := 0, 0; i < len(a) || j < len(b); {
		switch {
		case i < len(a) && j < len(b) && a[i].Text == b[j].Text:
			i, j = i+1, j+1
		case j == len(b) || i < len(a) && shared[(i+1)*width+j] >= shared[i*width+j+1]:
			a[i].Differs = true
			i++
		default:
			b[j].Differs = true
			j++
		}
	}
}
