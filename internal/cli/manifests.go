package cli

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/kyaml/filesys"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/service"
)

// stdinName is how a flag names standard input.
const stdinName = "-"

// inputs reads the files of one request.
type inputs struct {
	stdin     io.Reader
	usedStdin bool
	// size counts the bytes read so far, which must fit in one request.
	size int
}

// text returns a file's text, and what to call the file.
func (in *inputs) text(path string) (text, source string, err error) {
	reader := in.stdin
	source = "standard input"
	if path == stdinName {
		if in.usedStdin {
			return "", "", badInput("standard input can be read only once")
		}
		in.usedStdin = true
	} else {
		var file *os.File
		file, err = os.Open(path)
		if err != nil {
			return "", "", badInput("%v", err)
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		reader = file
		source = strings.ToValidUTF8(path, "?")
	}
	data, err := io.ReadAll(io.LimitReader(reader, int64(service.MaxRequestBytes-in.size)+1))
	if err != nil {
		return "", "", badInput("reading %s: %v", source, err)
	}
	in.size += len(data)
	if in.size > service.MaxRequestBytes {
		return "", "", tooLarge(source)
	}
	text, err = decodeText(source, data)
	return text, source, err
}

func tooLarge(what string) error {
	return badInput("%s takes the request past its limit of %d MiB; split the job", what, service.MaxRequestBytes>>20)
}

// decodeText reads UTF-8, or UTF-16 with a byte-order mark. Unlike kubectl, it does
// not replace what it cannot read: a mangled name would be reported as absent.
func decodeText(source string, data []byte) (string, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return "", badInput("decoding %s: %v", source, err)
	}
	isUTF16 := bytes.HasPrefix(data, []byte{0xff, 0xfe}) || bytes.HasPrefix(data, []byte{0xfe, 0xff})
	for offset := 0; offset < len(text); {
		r, size := utf8.DecodeRune(text[offset:])
		// The UTF-16 decoder has already replaced invalid input with U+FFFD.
		invalid := r == utf8.RuneError && (size == 1 || isUTF16)
		if r == 0 || invalid {
			line := 1 + bytes.Count(text[:offset], []byte("\n"))
			return "", badInput("%s, line %d: not valid text; "+
				"save it as UTF-8, or as UTF-16 with a byte-order mark", source, line)
		}
		offset += size
	}
	return string(text), nil
}

// manifests returns a target for each file that -f names.
func (in *inputs) manifests(path string, recursive bool) ([]*v1.Target, error) {
	if strings.Contains(path, "://") {
		return nil, badInput("-f takes no URL, since what it serves may change; "+
			"download it, or use: curl -fsSL %s | teardown run -f -", shellQuote(path))
	}
	files, err := manifestFiles(path, recursive)
	if err != nil {
		return nil, err
	}
	targets := make([]*v1.Target, len(files))
	for i, file := range files {
		text, source, err := in.text(file)
		if err != nil {
			return nil, err
		}
		targets[i] = &v1.Target{Target: &v1.Target_Manifest{Manifest: text}, Source: source}
	}
	return targets, nil
}

// manifestFiles expands a folder, or a pattern that the shell did not, as kubectl does.
func manifestFiles(path string, recursive bool) ([]string, error) {
	if path == stdinName {
		return []string{path}, nil
	}
	roots := []string{path}
	if _, err := os.Stat(path); err != nil {
		roots, _ = filepath.Glob(path)
		if len(roots) == 0 { // A bad pattern is just a missing file.
			return nil, badInput("-f %s: %v", shellQuote(path), errors.Unwrap(err))
		}
	}
	var files []string
	for _, root := range roots {
		if info, err := os.Stat(root); err != nil || !info.IsDir() {
			files = append(files, root)
			continue
		}
		// The separator makes the walk follow a link to a folder.
		root += string(filepath.Separator)
		err := filepath.WalkDir(root, func(file string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case entry.IsDir() && file != root && !recursive:
				return filepath.SkipDir
			case !entry.IsDir() && slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(file)):
				files = append(files, file)
			}
			return nil
		})
		if err != nil {
			return nil, badInput("-f %s: %v", shellQuote(path), err)
		}
	}
	if len(files) == 0 {
		hint := "; -R looks in its folders too"
		if recursive {
			hint = ""
		}
		return nil, badInput("%s holds no .yaml, .yml or .json file%s", path, hint)
	}
	return files, nil
}

// kustomization builds a folder as kubectl -k does.
func kustomization(dir string) (*v1.Target, error) {
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, badInput("-k %s is not a folder; "+
			"for a URL, use: kubectl kustomize URL | teardown run -f -", shellQuote(dir))
	}
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), dir)
	if err != nil {
		return nil, badInput("building %s: %v", dir, err)
	}
	text, err := built.AsYaml()
	if err != nil {
		return nil, badInput("building %s: %v", dir, err)
	}
	return &v1.Target{Target: &v1.Target_Manifest{Manifest: string(text)}, Source: "kustomization " + dir}, nil
}
