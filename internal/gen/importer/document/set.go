package document

import (
	"bytes"
	"errors"
	"fmt"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/postroom/postroom/internal/gen/diag"
	"github.com/postroom/postroom/internal/wire/textfile"
)

// Bounds on the files of one import. YAML's aliases count as what they stand for.
const (
	maxBytes  = 16 << 20 // all files together
	maxFiles  = 1000
	maxValues = 1_000_000 // in one file
	maxDepth  = 200
	// maxPassing is how many references may wait for one another because their paths pass through one.
	maxPassing = 3
	// maxChain is how many references may follow one another.
	maxChain = 100
)

// An Error is a fault in a file's syntax.
type Error struct {
	Pos  token.Position
	Text string
}

func tooLarge(pos token.Position) *Error {
	return &Error{pos, fmt.Sprintf("the file is too large here: with its aliases written out it may have %d MiB, %d values and %d levels", maxBytes>>20, maxValues, maxDepth)}
}

func repeated(pos token.Position, key string) *Error {
	return &Error{pos, fmt.Sprintf("the key %q is given twice; keep one", key)}
}

// A Set holds the files that one import has read.
type Set struct {
	problems *diag.List
	files    map[string]parsed
	bytes    int
	ids      map[string]*Node
	anchors  map[anchor]*Node
	targets  map[*Node]*Node
	passing  map[*Node]bool
}

type parsed struct {
	root  *Node
	fault *Error
}

// NewSet returns a Set that reports to problems, each time that it is asked for what has one.
func NewSet(problems *diag.List) *Set {
	return &Set{problems: problems, files: map[string]parsed{}, ids: map[string]*Node{}, anchors: map[anchor]*Node{}, targets: map[*Node]*Node{}, passing: map[*Node]bool{}}
}

// Load returns the root of the file at path, which is absolute. For a file that was read but does not parse,
// it reports the problem and returns nil without an error.
func (s *Set) Load(path string) (*Node, error) {
	if _, ok := s.files[path]; !ok {
		if err := s.read(path); err != nil {
			return nil, err
		}
	}
	file := s.files[path]
	if file.fault != nil {
		s.problems.Errorf(file.fault.Pos, "%s", file.fault.Text)
	}
	return file.root, nil
}

func (s *Set) read(path string) error {
	info, err := os.Stat(path)
	if e, ok := errors.AsType[*fs.PathError](err); ok {
		return e.Err
	}
	switch {
	case !info.Mode().IsRegular(): // a pipe or a device might never end
		return errors.New("it is not an ordinary file")
	case len(s.files) >= maxFiles || info.Size() > int64(maxBytes-s.bytes):
		return fmt.Errorf("one import reads up to %d files and %d MiB", maxFiles, maxBytes>>20)
	}
	text, err := textfile.Read(path, maxBytes)
	if err != nil {
		return err
	}
	s.bytes += len(text)
	root, fault := Parse(path, text)
	if s.files[path] = (parsed{root, fault}); fault == nil {
		s.index(root, root)
	}
	return nil
}

// Parse reads one file's text. It goes by the content, since a downloaded file may have any name. YAML's parsers refuse some JSON, such as surrogate pairs.
func Parse(path string, text []byte) (*Node, *Error) {
	start := bytes.TrimLeft(text, " \t\r\n")
	if len(start) == 0 || !strings.Contains("{[/", string(start[:1])) {
		return parseYAML(path, text)
	}
	root, err := parseJSON(path, text)
	if ext := strings.ToLower(filepath.Ext(path)); err != nil && (ext == ".yaml" || ext == ".yml") {
		return parseYAML(path, text)
	}
	return root, err
}
