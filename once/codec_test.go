package once

import (
	"strings"
	"testing"
	"time"
)

func TestStoredValuesStayOutOfDecodingErrors(t *testing.T) {
	t.Parallel()
	type charge struct {
		At    time.Time
		Cents int8
	}
	for stored, field := range map[string]string{`{"At": "4111"}`: "At", `{"Cents": 4111}`: "Cents"} {
		if _, err := decode[charge]([]byte(stored)); err == nil || strings.Contains(err.Error(), "4111") || !strings.Contains(err.Error(), field) {
			t.Errorf("%s: %v", stored, err)
		}
	}
}
