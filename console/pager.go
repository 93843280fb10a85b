package console

import "strconv"

// A pager is where a page lies in a list that is whole in memory.
type pager struct {
	First, Last, Total int64
	Previous, Next     string
}

// pageIn returns the part of items that the parameter page asks for. A list that has shrunk gives its last.
func pageIn[T any](r *request, items []T, asked int64, size int, anchor string) ([]T, pager) {
	pages := int64(max(len(items)-1, 0)/size + 1)
	n := min(max(asked, 1), pages)
	from := int(n-1) * size
	to := min(from+size, len(items))
	p := pager{First: int64(from + 1), Last: int64(to), Total: int64(len(items))}
	if n > 1 {
		p.Previous = r.with(r.page, "page", strconv.FormatInt(n-1, 10)) + anchor
	}
	if n < pages {
		p.Next = r.with(r.page, "page", strconv.FormatInt(n+1, 10)) + anchor
	}
	return items[from:to], p
}
