// Package render writes what package admin returns as text or JSON that is safe to show in a terminal.
package render

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/postroom/postroom/cmd/postroom/internal/cli"
	"github.com/postroom/postroom/internal/wire/text"
)

// A Page is text for a terminal. Whatever goes into it is made printable, so no caller can forget to.
type Page struct {
	buf bytes.Buffer
	// Database is the name of the one being shown, if there are several.
	Database string
	// Only and Schema are the call's --database and --schema, which its next steps need too.
	Only, Schema string
}

// String returns what has been written.
func (p *Page) String() string { return p.buf.String() }

// Line writes one line.
func (p *Page) Line(format string, args ...any) {
	p.buf.WriteString(text.Printable(fmt.Sprintf(format, args...)) + "\n")
}

// Step writes a line with commands in backquotes, and makes those reach the database that is being shown.
func (p *Page) Step(format string, args ...any) {
	p.Line("%s", p.addressed(fmt.Sprintf(format, args...)))
}

func (p *Page) addressed(s string) string {
	return cli.Addressed(s, cmp.Or(p.Database, p.Only), p.Schema)
}

// Gap leaves one empty line, unless this is the top or follows a database's name.
func (p *Page) Gap() {
	if b := p.buf.Bytes(); len(b) > 0 && !bytes.HasSuffix(b, []byte("\n\n")) && !bytes.HasSuffix(b, []byte(" ==\n")) {
		p.buf.WriteByte('\n')
	}
}

// block writes text of several lines, each indented so that none can pass for one of ours.
func (p *Page) block(indent, s string) {
	for line := range strings.SplitSeq(s, "\n") {
		p.Line("%s%s", indent, line)
	}
}

// table writes rows under a header whose names are separated by commas, or nothing if there are no rows.
// It leaves out columns that are empty throughout.
func (p *Page) table(header string, rows [][]string) {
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
	p.Gap()
	for line := range strings.Lines(aligned.String()) {
		p.buf.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
}

// Print writes the page to w.
func (p *Page) Print(w io.Writer) error {
	_, err := w.Write(p.buf.Bytes())
	return err
}

// ref returns a case's ref or a group's id as it can be given to a command.
func (p *Page) ref(ref string) string {
	if p.Database != "" && ref != "" {
		ref = p.Database + "/" + ref
	}
	return Quote(ref)
}

// More says how to get the next page, if there is one.
func (p *Page) More(next string) {
	if next != "" {
		p.Gap()
		p.Line("There are more: add %s--after %s", When(p.Database != "", "--database "+p.Database+" "), Quote(next))
	}
}
