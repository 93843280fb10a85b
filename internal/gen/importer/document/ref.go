package document

import (
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
)

// An anchor is a name within a file, or within a schema that has an $id.
type anchor struct {
	resource *Node
	name     string
}

// idOf returns a schema's $id, which draft 4 calls id.
func idOf(n *Node) string {
	if id := n.Get("$id"); id.Is(String) {
		return id.Text
	}
	if id := n.Get("id"); id.Is(String) && strings.Contains(n.root().Get("$schema").Scalar(), "draft-04") {
		return id.Text
	}
	return ""
}

func isResource(n *Node) bool {
	id := idOf(n)
	return n.Parent == nil || id != "" && id[0] != '#'
}

// base returns the URI that references in n start from.
func base(n *Node) *url.URL {
	outer := &url.URL{Scheme: "file", Path: filepath.ToSlash(n.Pos.Filename)}
	if n.Parent != nil {
		outer = base(n.Parent)
	}
	if id, err := url.Parse(idOf(n)); err == nil && isResource(n) {
		outer = outer.ResolveReference(id)
	}
	outer.Fragment = ""
	return outer
}

func (s *Set) index(n, resource *Node) {
	if isResource(n) {
		resource, s.ids[base(n).String()] = n, n
	}
	for _, name := range []string{n.Get("$anchor").Scalar(), n.Get("$dynamicAnchor").Scalar(), strings.TrimPrefix(idOf(n), "#")} {
		if name != "" {
			s.anchors[anchor{resource, name}] = n
		}
	}
	for _, item := range n.Items {
		if item.Parent == n { // not an alias
			s.index(item, resource)
		}
	}
}

// IsRef reports whether n has a $ref.
func IsRef(n *Node) bool { return n.Get("$ref").Is(String) }

// Follow returns what n stands for after all its $refs. It returns nil for nil, and after reporting a problem.
func (s *Set) Follow(n *Node) *Node {
	for start, steps := n, 0; IsRef(n); n = s.Target(n) {
		if steps++; steps > maxChain {
			s.problems.Errorf(start.Get("$ref").Pos, "this $ref leads in a circle, or through more than %d others", maxChain)
			return nil
		}
	}
	return n
}

// Target returns what the $ref of n points to, or nil after reporting a problem.
func (s *Set) Target(n *Node) *Node {
	target := s.targets[n]
	if target == nil {
		ref := n.Get("$ref")
		var err error
		if target, err = s.resolve(n, ref.Text); err != nil {
			s.problems.Errorf(ref.Pos, "$ref %q %v", ref.Text, err)
		}
		s.targets[n] = target
	}
	return target
}

func (s *Set) resolve(from *Node, ref string) (*Node, error) {
	file, fragment, _ := strings.Cut(ref, "#")
	if plain, err := url.PathUnescape(fragment); err == nil {
		fragment = plain
	}
	if file != "" {
		root, err := s.resource(from, file)
		if root == nil {
			return nil, err
		}
		return s.within(root, fragment)
	}
	// A schema with an $id is the root for its own references, but AsyncAPI documents also point out of one.
	for n := from; ; n = n.Parent {
		if isResource(n) {
			if target, err := s.within(n, fragment); err == nil || n.Parent == nil {
				return target, err
			}
		}
	}
}

func (s *Set) resource(from *Node, ref string) (*Node, error) {
	u, err := url.Parse(strings.ReplaceAll(ref, `\`, "/"))
	if err != nil {
		return nil, errors.New("is not a valid reference")
	}
	if known := s.ids[base(from).ResolveReference(u).String()]; known != nil {
		return known, nil
	}
	if u.Scheme != "" || u.Host != "" || strings.HasPrefix(u.Path, "/") {
		return nil, errors.New("is not a relative path, and outboxgen fetches nothing; save that file beside this one, and refer to it by its name")
	}
	root, err := s.Load(filepath.Join(filepath.Dir(from.Pos.Filename), filepath.FromSlash(u.Path)))
	if err != nil {
		return nil, fmt.Errorf("cannot be read: %w", err)
	}
	return root, nil
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// Child returns a map's member, or a list's item by its number, or nil.
func (n *Node) Child(step string) *Node {
	if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(n.Elements()) {
		return n.Items[i]
	}
	return n.Get(step)
}

// At follows a JSON pointer, but no reference on its way. It returns nil if that leads nowhere.
func (n *Node) At(pointer string) *Node {
	for _, step := range strings.Split(pointer, "/")[1:] {
		n = n.Child(pointerEscapes.Replace(step))
	}
	return n
}

func (s *Set) within(n *Node, fragment string) (*Node, error) {
	if fragment == "" || fragment == "/" {
		return n, nil
	}
	if fragment[0] != '/' {
		if target := s.anchors[anchor{n, fragment}]; target != nil {
			return target, nil
		}
		return nil, errors.New("names no anchor; a path starts with #/")
	}
	for step := range strings.SplitSeq(fragment[1:], "/") {
		step = pointerEscapes.Replace(step)
		if n.Get(step) == nil && IsRef(n) { // a path may pass through a reference
			n = s.through(n)
		}
		next := n.Child(step)
		if next == nil {
			return nil, fmt.Errorf("points to nothing, as there is no %q%s", step, hint(step, n))
		}
		n = next
	}
	return n, nil
}

// through is Follow for a node on a path, whose own reference may pass through that node again.
func (s *Set) through(n *Node) *Node {
	if s.passing[n] || len(s.passing) >= maxPassing {
		return nil
	}
	s.passing[n] = true
	defer delete(s.passing, n)
	return s.Follow(n)
}

func hint(step string, n *Node) string {
	const affordable = 100
	if n == nil || len(step) > affordable || len(n.Keys) > 10*affordable {
		return ""
	}
	if near := diag.Nearest(step, n.Keys); near != "" {
		return fmt.Sprintf("; did you mean %q?", near)
	}
	return ""
}
