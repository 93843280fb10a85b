package console

import (
	"cmp"
	"net/http"
	"slices"
	"strconv"
)

// download sends a content's exact bytes.
func download(r *request) error {
	s, err := r.database()
	if err = cmp.Or(r.requireContent(), err); err != nil {
		return err
	}
	d, err := r.detail(r.Context(), s, r.Form.Get("ref"))
	if err != nil {
		return err
	}
	for _, p := range slices.Concat(parts(d)) {
		if p.name == r.Form.Get("part") && p.data != nil {
			r.attach(p.name+".bin", p.data)
			return nil
		}
	}
	return refusef(http.StatusNotFound, "The case has no such content.")
}

// downloadFixture sends a parked message in the form that package inboxtest replays.
func downloadFixture(r *request) error {
	s, err := r.database()
	if err = cmp.Or(r.requireContent(), err); err != nil {
		return err
	}
	fixture, err := s.Export(r.Context(), r.Form.Get("ref"))
	if err == nil {
		r.attach("fixture.json", fixture)
	}
	return err
}

// attach sends data in a way that no browser will display.
func (r *request) attach(name string, data []byte) {
	r.w.Header().Set("Content-Type", "application/octet-stream")
	r.w.Header().Set("Content-Disposition", `attachment; filename="`+name+`"`)
	r.w.Header().Set("Content-Length", strconv.Itoa(len(data)))
	_, _ = r.w.Write(data) // nobody is left to tell
}
