package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/internal/wire/text"
)

// A page is text for a terminal. Whatever goes into it is made printable, so no caller can forget to.
type page struct {
	buf bytes.Buffer
	// database is the name of the one being shown, if there are several.
	database string
}

func (p *page) line(format string, args ...any) {
	p.buf.WriteString(text.Printable(fmt.Sprintf(format, args...)) + "\n")
}

// gap leaves one empty line, unless this is the top or follows a database's name.
func (p *page) gap() {
	if b := p.buf.Bytes(); len(b) > 0 && !bytes.HasSuffix(b, []byte("\n\n")) && !bytes.HasSuffix(b, []byte(" ==\n")) {
		p.buf.WriteByte('\n')
	}
}

// block writes text of several lines, each indented so that none can pass for one of ours.
func (p *page) block(indent, s string) {
	for line := range strings.SplitSeq(s, "\n") {
		p.line("%s%s", indent, line)
	}
}

// table writes rows under a header whose names are apart by commas, or nothing if there are no rows.
// It leaves out columns that are empty throughout.
func (p *page) table(header string, rows [][]string) {
	if len(rows) == 0 {
		return
	}
	used := map[int]bool{}
	for _, row := range rows {
		for i, cell := range row {
			used[i] = used[i] || cell != ""
		}
	}
	if header != "" {
		rows = append([][]string{strings.Split(header, ",")}, rows...)
	}
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			if used[i] {
				fmt.Fprint(w, text.Printable(cell), "\t")
			}
		}
		fmt.Fprintln(w)
	}
	_ = w.Flush() // into memory
	p.gap()
	for line := range strings.Lines(aligned.String()) {
		p.buf.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
}

func (p *page) writeTo(w io.Writer) error {
	_, err := w.Write(p.buf.Bytes())
	return err
}

// ref returns a case's ref or a group's id as it can be given to a command.
func (p *page) ref(ref string) string {
	if p.database != "" && ref != "" {
		ref = p.database + "/" + ref
	}
	return quote(ref)
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]*$`)

// quote makes s one word for a shell, since people paste what we print.
func quote(s string) string {
	if plainWord.MatchString(s) {
		return s
	}
	return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
}

// clip shortens s to n characters, as they will be printed.
func clip(s string, n int) string {
	s = text.Printable(s[:min(len(s), 4*n+4)])
	if utf8.RuneCountInString(s) <= n {
		return s
	}
	return string([]rune(s)[:n-1]) + "…"
}

func number[N int | int64](n N) string { return strconv.FormatInt(int64(n), 10) }

func count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return number(n) + " " + noun
}

func when(yes bool, s string) string {
	if yes {
		return s
	}
	return ""
}

func stamp(t time.Time) string { return t.UTC().Format("2006-01-02T15:04:05.000Z") }

func optionalStamp(t *time.Time) string {
	if t == nil {
		return ""
	}
	return stamp(*t)
}

// span gives a length of time in its two largest units.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	switch d = max(d, 0); {
	case d < time.Second:
		return d.Round(time.Millisecond).String()
	case d < time.Hour:
		return d.Round(time.Second).String()
	case d < day:
		return fmt.Sprintf("%dh%dm", d/time.Hour, d%time.Hour/time.Minute)
	}
	return fmt.Sprintf("%dd%dh", d/day, d%day/time.Hour)
}

func spanOf(seconds float64) string {
	return span(time.Duration(min(seconds, 9e9) * float64(time.Second)))
}

func actionNames(actions []admin.Action) string {
	names := make([]string, len(actions))
	for i, a := range actions {
		names[i] = string(a)
	}
	return strings.Join(names, ", ")
}

// encodeJSON also escapes what encoding/json lets through and could steer a terminal.
func encodeJSON(v any, indent string) ([]byte, error) {
	var raw, safe bytes.Buffer
	enc := json.NewEncoder(&raw)
	enc.SetIndent("", indent)
	enc.SetEscapeHTML(false)
	if err := enc.Encode(v); err != nil {
		return nil, err
	}
	for _, r := range raw.String() {
		if r == '\n' || strconv.IsGraphic(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	return safe.Bytes(), nil
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}

// progress returns a function that draws a bar on a terminal, once the work has proved long, and one that removes it.
func (a *app) progress(what string) (report func(done, total int64), finish func()) {
	var bar *progressbar.ProgressBar
	report = func(done, total int64) {
		if bar == nil && done < total && isTerminal(a.stderr) {
			bar = progressbar.NewOptions64(total, progressbar.OptionSetWriter(a.stderr), progressbar.OptionSetDescription(what),
				progressbar.OptionShowCount(), progressbar.OptionClearOnFinish(), progressbar.OptionThrottle(100*time.Millisecond))
		}
		if bar != nil {
			if total != bar.GetMax64() {
				bar.ChangeMax64(total)
			}
			_ = bar.Set64(done) // a bar that cannot be drawn must not stop the work
		}
	}
	return report, func() {
		if bar != nil {
			_ = bar.Clear()
		}
	}
}
