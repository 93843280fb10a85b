package telemetry_test

import (
	"strings"
	"testing"

	"github.com/postroom/postroom/internal/compat"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestReleasedMetrics(t *testing.T) {
	families, err := withEveryMetric(t).registry.Gather()
	testenv.Must(t, err)
	var lines []string
	for _, family := range families {
		line := family.GetName() + " " + strings.ToLower(family.GetType().String())
		for _, label := range family.GetMetric()[0].GetLabel() {
			line += " " + label.GetName()
		}
		lines = append(lines, line)
	}
	compat.Keep(t, "metrics.txt", lines)
}
