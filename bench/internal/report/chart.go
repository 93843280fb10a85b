package report

import (
	"fmt"
	"html"
	"slices"
	"strings"
)

var panels = []struct{ title, suite, column string }{
	{"Drain, messages a second (more is better)", "drain", Rate},
	{"Median latency at 1,000 a second, ms (less is better)", "latency", MedianFast},
	{"Kafka to a committed effect, messages a second (more is better)", "inbox", Rate},
	{"The whole path, messages a second (more is better)", "path", Rate},
}

// ours starts the names of Postroom's rows.
var ours = []string{Postroom, DefaultForm, SharedForm, BatchForm, ParkedForm}

// chart draws a group of bars for each panel that has figures. Each group's scale starts at zero.
func chart(results []Result) string {
	const width, left, longest, step = 860, 320, 450, 24
	var body strings.Builder
	y := 0
	for _, panel := range panels {
		var (
			bars []Figure
			most float64
		)
		for _, f := range sheetOf(results, panel.suite).Figures {
			if f.Column == panel.column && f.Value > 0 {
				bars, most = append(bars, f), max(most, f.Value)
			}
		}
		if len(bars) == 0 {
			continue
		}
		y += 34
		fmt.Fprintf(&body, `<text x="16" y="%d" font-weight="bold">%s</text>`+"\n", y, panel.title)
		for _, bar := range bars {
			y += step
			colour, length := "#9aa4af", longest*bar.Value/most
			if slices.ContainsFunc(ours, func(name string) bool { return strings.HasPrefix(bar.Row, name) }) {
				colour = "#1f6feb"
			}
			fmt.Fprintf(&body, `<text x="%d" y="%d" text-anchor="end">%s</text>`, left-8, y, html.EscapeString(bar.Row))
			fmt.Fprintf(&body, `<rect x="%d" y="%d" width="%.1f" height="16" fill="%s"/>`, left, y-13, length, colour)
			fmt.Fprintf(&body, `<text x="%.1f" y="%d">%s</text>`+"\n", left+length+6, y, number(bar.Value))
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="13" fill="#1f2328">
<title>Postroom, in blue, beside its peers</title>
<rect width="100%%" height="100%%" fill="#fff"/>
%s</svg>
`, width, y+20, &body)
}
