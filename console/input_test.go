package console

import (
	"strings"
	"testing"
)

func TestAPIBodyIsReadAsSavedText(t *testing.T) {
	const body = `{"action":"correct","payload":{"text":"López"}}`
	if _, c, err := parseChange(strings.NewReader("\ufeff" + body)); err != nil || string(c.payload) != "López" {
		t.Errorf("with a byte order mark: %q, %v", c.payload, err)
	}
	if _, c, err := parseChange(strings.NewReader(strings.Replace(body, "ó", "\xf3", 1))); err == nil || !strings.Contains(err.Error(), "not UTF-8") {
		t.Errorf("in Windows-1252: %q, %v", c.payload, err)
	}
}
