package cli

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"time"

	"teardown.dev/teardown/internal/cli/render"
)

type report struct{ kind, path string }

// reports is the --report flag.
type reports []report

func (r *reports) String() string { return "" }
func (r *reports) Type() string   { return "report" }

func (r *reports) Set(value string) error {
	kind, path, _ := strings.Cut(value, "=")
	isKnownKind := kind == "junit" || kind == "markdown"
	if !isKnownKind || path == "" || path == stdinName {
		return errors.New("write junit=FILE or markdown=FILE")
	}
	*r = append(*r, report{kind, path})
	return nil
}

// checkReports finds an unwritable report before anything is deleted. It changes no file.
func (f *resultFlags) checkReports() error {
	for _, r := range f.reports {
		info, err := os.Stat(r.path)
		// Opening a named pipe would end its reader's input.
		if err == nil && info.Mode()&fs.ModeNamedPipe != 0 {
			continue
		}
		_, err = os.Lstat(r.path)
		missing := errors.Is(err, fs.ErrNotExist)
		file, err := os.OpenFile(r.path, os.O_WRONLY|os.O_CREATE, 0o666)
		if err == nil {
			err = file.Close()
			if err == nil && missing {
				err = os.Remove(r.path)
			}
		}
		if err != nil {
			return badInput("the %s report cannot be written, so nothing was changed: %v", r.kind, err)
		}
	}
	return nil
}

func (a *app) writeReports(outcome *render.Outcome, resources render.Resources, flags *resultFlags) error {
	var errs []error
	for _, r := range flags.reports {
		if err := r.write(outcome, resources, a.style(screen{}, flags.all)); err != nil {
			errs = append(errs, fmt.Errorf("writing the %s report: %w", r.kind, err))
		}
	}
	return errors.Join(errs...)
}

func (r report) write(outcome *render.Outcome, resources render.Resources, style render.Style) error {
	file, err := os.Create(r.path)
	if err != nil {
		return err
	}
	if r.kind == "junit" {
		err = render.JUnit(file, outcome, resources, style, time.Now())
	} else {
		_, err = io.WriteString(file, render.Markdown(outcome, style, time.Now()))
	}
	return errors.Join(err, file.Close())
}
