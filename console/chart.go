package console

import (
	"fmt"
	"time"
)

// A chart is one series as bars. Each has its own scale: three dead letters must show beside a
// million successes. Horizontal positions are percentages, so it fits any width and its text
// keeps its size.
type chart struct {
	Title, Class string
	Total        int64
	Summary      string // what a screen reader says in place of the picture
	Height       int
	Bars         []bar
	Grid         []gridLine
	Ticks        []tick
}

type bar struct {
	X, Width, SlotWidth string
	Y, Height           int
	Label               string
}

type gridLine struct {
	Y     int
	Label string
}

type tick struct{ X, Anchor, Label string }

const plotHeight = 72

// newChart draws values, of which the first is for the step that begins at from.
func newChart(title, class string, from time.Time, step time.Duration, values []int64) chart {
	c := chart{Title: title, Class: class, Height: plotHeight}
	whole := step * time.Duration(len(values))
	at := func(i int) string { return clock(from.Add(step*time.Duration(i)), whole) }
	peak := 0
	for i, v := range values {
		c.Total += v
		if v > values[peak] {
			peak = i
		}
	}
	top := int64(2)
	c.Summary = title + ": none in this period."
	if c.Total > 0 {
		top = ceiling(values[peak])
		c.Summary = fmt.Sprintf("%s: %s in this period. The most was %s, in the %s from %s UTC.",
			title, number(c.Total), number(values[peak]), span(step), at(peak))
	}
	c.Grid = []gridLine{{0, compact(top)}, {plotHeight / 2, compact(top / 2)}, {plotHeight, "0"}}
	slot := 100 / float64(max(len(values), 1))
	for i, v := range values {
		if v <= 0 {
			continue
		}
		height := max(int(float64(v)/float64(top)*plotHeight+0.5), 2)
		c.Bars = append(c.Bars, bar{
			X: percent(slot * float64(i)), Width: percent(slot * 0.75), SlotWidth: percent(slot),
			Y: plotHeight - height, Height: height, Label: fmt.Sprintf("%s UTC: %s", at(i), number(v)),
		})
	}
	middle := len(values) / 2
	c.Ticks = []tick{{"0%", "start", at(0)}, {percent(slot * float64(middle)), "middle", at(middle)}, {"100%", "end", "now"}}
	return c
}

// ceiling returns a round number that is at least n, and whose half is round too.
func ceiling(n int64) int64 {
	for scale := int64(1); scale <= 1e17; scale *= 10 {
		for _, digit := range []int64{2, 3, 4, 5, 6, 8, 10} {
			if digit*scale >= n && digit*scale%2 == 0 {
				return digit * scale
			}
		}
	}
	return n
}

func percent(v float64) string { return fmt.Sprintf("%.2f%%", v) }

// clock names a moment as briefly as a chart that covers whole allows.
func clock(t time.Time, whole time.Duration) string {
	if whole >= 24*time.Hour {
		return t.UTC().Format("Jan 2 15:04")
	}
	return t.UTC().Format("15:04")
}
