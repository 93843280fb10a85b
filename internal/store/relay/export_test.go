package relaystore

// ByColumns reports whether the page was read that way.
func (p *Page) ByColumns() bool { return p.columns != nil }

// PageOfColumns makes a page from the server's nine strings.
func PageOfColumns(strings ...[]byte) *Page {
	p := &Page{columns: new(columns)}
	for i, column := range p.columns.all() {
		*column = strings[i]
	}
	return p
}
