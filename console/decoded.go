package console

import (
	"bytes"
	"encoding/json"
)

// A part that a schema registry has decoded is shown as that JSON, unless the person asks for its bytes.

func (p part) isDecoded() bool { return p.decoded != nil && p.decoded.Error == "" }

func (p part) showsDecoded(want form) bool {
	return p.isDecoded() && want != formText && want != formHex
}

func (p part) shown(want form) []byte {
	if p.showsDecoded(want) {
		return []byte(p.decoded.JSON)
	}
	return p.data
}

// label makes a rendering of what is shown describe the part's own bytes.
func (p part) label(r rendering, want form) rendering {
	if p.isDecoded() {
		r.Size, r.Forms = int64(len(p.data)), []form{formDecoded, formText, formHex}
	}
	if p.showsDecoded(want) {
		r.Form = formDecoded
	}
	return r
}

func (p part) render(want form) rendering { return p.label(render(p.shown(want), want), want) }

// compareParts marks no differences between a decoded side and bytes.
func compareParts(a, b part, want form) (ra, rb rendering) {
	if a.showsDecoded(want) != b.showsDecoded(want) {
		return a.render(want), b.render(want)
	}
	ra, rb = compare(a.shown(want), b.shown(want), want)
	return a.label(ra, want), b.label(rb, want)
}

// indented returns JSON as a person would edit it, if it then still fits a text box.
func indented(text string) []byte {
	var out bytes.Buffer
	data := []byte(text)
	if len(data) > maxShownText || !shallow(data) || json.Indent(&out, data, "", "  ") != nil || out.Len() > maxShownText {
		return data
	}
	return out.Bytes()
}
