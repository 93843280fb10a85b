package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/postroom/postroom/admin"
)

type itemView struct {
	admin.Detail
	Database string
	Notice   notice
	Buttons  []button
	Compared []comparison
	// Sides are two contents to compare, and Contents the rest.
	Sides, Contents []contentView
	Headers         []admin.Header
	MoreHeaders     int
}

const maxShownHeaders = 50

// A contentView is a payload, an input or a result. Absent says why there is none to show.
type contentView struct {
	rendering
	Title, Absent, Download string
	// Undecoded says why a registry could not decode it.
	Undecoded string
	Tabs      []tab
}

// A part is one of a case's contents, by the name that its download has.
type part struct {
	name, title string
	data        admin.Bytes
	absent      string // what nil means
	decoded     *admin.Decoding
}

// parts returns a case's contents, the two to compare apart from the rest.
func parts(d admin.Detail) (sides, rest []part) {
	const gone = "No longer kept."
	if c := d.Conflict; c != nil {
		noun := map[bool]string{true: "input", false: "payload"}[d.Kind == admin.KindConflict]
		sides = []part{
			{"first", "First " + noun, c.First, "Not kept: only a digest of it is. Kafka may still have it.", d.Decoded.First},
			{"second", "Second " + noun, c.Second, gone, d.Decoded.Second},
		}
	}
	switch m, o := d.Message, d.Operation; {
	case m != nil:
		payload := part{"payload", "Payload", m.Payload, gone, d.Decoded.Payload}
		if m.PayloadKept {
			payload.absent = "None: the message is a tombstone."
		}
		if m.Corrected {
			payload.title = "Corrected payload"
		}
		if m.Corrected && sides == nil {
			sides = []part{{"original", "Original payload", m.Original, gone, d.Decoded.Original}, payload}
		} else if m.Corrected || sides == nil {
			rest = []part{payload}
		}
	case o != nil && sides == nil:
		rest = []part{{"input", "Input", o.Input, gone, nil}}
		if o.Result != nil {
			rest = append(rest, part{"result", "Result", o.Result, gone, nil})
		}
	}
	return sides, rest
}

func (r *request) contentView(database string, d admin.Detail, p part) contentView {
	v := contentView{Title: p.title}
	switch {
	case r.hidden():
		v.Absent = "Hidden."
	case p.data == nil && d.Erased:
		v.Absent = "Erased."
	case p.data == nil:
		v.Absent = p.absent
	case len(p.data) == 0 && p.decoded == nil:
		v.Absent = "Empty: 0 bytes."
	default:
		v.rendering = p.render(form(r.Form.Get("as")))
		if p.decoded != nil {
			v.Undecoded = p.decoded.Error
		}
		v.Download = link("download", "database", database, "ref", d.Ref, "part", p.name)
		v.Tabs = formTabs(database, d.Ref, v.rendering)
	}
	return v
}

func formTabs(database, ref string, shown rendering) (tabs []tab) {
	for _, f := range shown.Forms {
		label := map[form]string{formDecoded: "Decoded", formJSON: "JSON", formText: "Text", formHex: "Hex"}[f]
		tabs = append(tabs, tab{label, link("item", "database", database, "ref", ref, "as", string(f)) + "#content", f == shown.Form})
	}
	return tabs
}

func itemPage(r *request) error {
	s, err := r.database()
	if err != nil {
		return err
	}
	d, err := r.detail(r.Context(), s, r.Form.Get("ref"))
	if errors.Is(err, admin.ErrNotFound) && r.Form.Has("done") {
		// A held message that is published leaves nothing behind, and nor does a gap.
		return r.redirect(link("queue", "database", s.Name(), "done", r.Form.Get("done")))
	}
	if err != nil {
		return err
	}
	r.noteDone()
	v := itemView{Detail: d, Database: s.Name(), Buttons: r.buttons(d.Actions, "database", s.Name(), "ref", d.Ref, "seen", iso(d.At))}
	v.Notice = notice{Tone: "info", Text: d.Advice}
	if d.NeedsPerson {
		what, next, _ := strings.Cut(d.Advice, ". ")
		v.Notice = notice{Tone: "warn", Title: strings.TrimSuffix(what, ".") + ".", Text: next}
		recommend(v.Buttons, d.Case)
	}
	r.notifyAll(s.Name(), d.Delays)
	v.Compared = r.compareMessages(d)
	if d.Message != nil {
		v.Headers = d.Message.Headers[:min(len(d.Message.Headers), maxShownHeaders)]
		v.MoreHeaders = len(d.Message.Headers) - len(v.Headers)
	}
	sides, rest := parts(d)
	for _, p := range sides {
		v.Sides = append(v.Sides, r.contentView(s.Name(), d, p))
	}
	for _, p := range rest {
		v.Contents = append(v.Contents, r.contentView(s.Name(), d, p))
	}
	if len(sides) == 2 && v.Sides[0].Absent+v.Sides[1].Absent == "" {
		v.Sides[0].rendering, v.Sides[1].rendering = compareParts(sides[0], sides[1], form(r.Form.Get("as")))
		v.Sides[0].Tabs, v.Sides[1].Tabs = formTabs(s.Name(), d.Ref, v.Sides[0].rendering), formTabs(s.Name(), d.Ref, v.Sides[1].rendering)
	}
	// A page that a person decides on holds still, so that its buttons act only on what was read.
	return r.show("item", page{Title: cmp.Or(d.ID, kindName(d.Kind)), Section: "queue", Live: !d.NeedsPerson, Data: v})
}

// operationPage is the stable address of an operation.
func operationPage(r *request) error {
	name, key := r.Form.Get("name"), r.Form.Get("key")
	if name == "" || key == "" {
		return refusef(http.StatusBadRequest, "Give the operation's name and key.")
	}
	return r.goToCase(key, admin.Filter{Name: name, ID: key, Kind: admin.KindOperation, State: "any"})
}

// messagePage is the stable address of a message.
func messagePage(r *request) error {
	id := r.Form.Get("id")
	if id == "" {
		return refusef(http.StatusBadRequest, "Give the message's id.")
	}
	return r.goToCase(id, admin.Filter{ID: id})
}

// goToCase leads to the one case that f picks. If there are more or none, it leads to the whole story of text.
func (r *request) goToCase(text string, f admin.Filter) error {
	answers, err := gather(r, r.scope(), func(ctx context.Context, s *admin.Admin) (admin.CaseList, error) {
		return r.cases(ctx, s, f, admin.Page{Limit: 2})
	})
	if err != nil {
		return err
	}
	var found []string
	for _, a := range answers {
		for _, c := range a.Value.Cases {
			found = append(found, link("item", "database", a.Database, "ref", c.Ref))
		}
	}
	if len(found) == 1 {
		return r.redirect(found[0])
	}
	return r.redirect(link("search", "q", text))
}
