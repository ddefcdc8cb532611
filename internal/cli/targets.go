package cli

import (
	"encoding/csv"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// targetFlags say what to delete.
type targetFlags struct {
	files, kustomizations  []string
	recursive              bool
	selectors              []string
	all, allNamespaces     bool
	helmReleases, kappApps []string
}

func (f *targetFlags) register(flags *pflag.FlagSet) {
	flags.StringArrayVarP(&f.files, "filename", "f", nil,
		"the objects in this manifest `FILE` or folder; - is standard input")
	flags.BoolVarP(&f.recursive, "recursive", "R", false, "with -f, look in folders within folders")
	flags.StringArrayVarP(&f.kustomizations, "kustomize", "k", nil, "the objects that this kustomization `DIR` builds")
	flags.StringArrayVarP(&f.selectors, "selector", "l", nil, "the objects of TYPE that match this label `SELECTOR`")
	flags.BoolVar(&f.all, "all", false, "every object of TYPE")
	flags.BoolVarP(&f.allNamespaces, "all-namespaces", "A", false, "with -l or --all, look in every namespace")
	flags.StringArrayVar(&f.helmReleases, "helm-release", nil,
		"the Helm release of this `NAME`; $HELM_KUBECONTEXT, $HELM_NAMESPACE and the like apply")
	flags.StringArrayVar(&f.kappApps, "kapp-app", nil,
		"the kapp app of this `NAME`; $KAPP_KUBECONFIG_CONTEXT, $KAPP_NAMESPACE and the like apply")
}

func (f *targetFlags) targets(args []string, in *inputs) ([]*v1.Target, error) {
	// Arguments are checked first, so that a mistake does not wait for standard input.
	named, err := f.fromArgs(args)
	if err != nil {
		return nil, err
	}
	if slices.Contains(f.helmReleases, "") || slices.Contains(f.kappApps, "") {
		return nil, badInput("the name given to --helm-release or --kapp-app is empty")
	}
	files := splitCommas(f.files)
	if slices.Contains(files, "") || slices.Contains(f.kustomizations, "") {
		return nil, badInput("the path given to -f or -k is empty")
	}
	var targets []*v1.Target
	for _, path := range files {
		manifests, err := in.manifests(path, f.recursive)
		if err != nil {
			return nil, err
		}
		targets = append(targets, manifests...)
	}
	for _, dir := range f.kustomizations {
		target, err := kustomization(dir)
		if err != nil {
			return nil, err
		}
		targets = append(targets, target)
	}
	targets = append(targets, named...)
	for _, name := range f.helmReleases {
		targets = append(targets, helmTarget(name))
	}
	for _, name := range f.kappApps {
		targets = append(targets, kappTarget(name))
	}
	return targets, nil
}

// splitCommas splits a flag's values as pflag's StringSlice does, but keeps an empty
// one, which is usually an unset shell variable.
func splitCommas(values []string) []string {
	var parts []string
	for _, value := range values {
		fields, err := csv.NewReader(strings.NewReader(value)).Read()
		if err != nil {
			fields = []string{value}
		}
		parts = append(parts, fields...)
	}
	return parts
}

// fromArgs reads kubectl's forms: TYPE/NAME…, TYPE[,TYPE…] NAME…, and TYPE[,TYPE…] with a selector.
func (f *targetFlags) fromArgs(args []string) ([]*v1.Target, error) {
	var targets []*v1.Target
	var words []string
	for _, arg := range args {
		if !strings.Contains(arg, "/") {
			words = append(words, arg)
			continue
		}
		kind, name, err := splitObject(arg)
		if err != nil {
			return nil, err
		}
		targets = append(targets, objectTarget(kind, name))
	}
	if slices.Contains(words, "") {
		return nil, badInput("an argument is empty")
	}
	// "--prune false" would turn pruning on, and name an object.
	if slices.Contains(words, "false") {
		return nil, badInput(`a flag takes "false" after an equals sign, as in --prune=false; ` +
			`for an object of that name, write TYPE/false`)
	}
	var kinds []string
	if len(words) > 0 {
		kinds = strings.Split(words[0], ",")
		if slices.Contains(kinds, "") {
			return nil, badInput("%q has an empty type", words[0])
		}
	}

	if len(f.selectors) > 0 || f.all {
		selector, err := f.selector(kinds, len(words))
		return append(targets, selector), err
	}
	switch {
	case f.allNamespaces:
		return nil, badInput("-A needs -l or --all: a name belongs to one namespace")
	case len(words) > 0 && len(targets) > 0:
		return nil, badInput("%q has no type: write every object as TYPE/NAME, or all as TYPE NAME…", words[0])
	case len(words) == 1 && looksLikeFile(words[0]):
		return nil, badInput("%s looks like a file; use: -f %s", words[0], shellQuote(words[0]))
	case len(words) == 1:
		return nil, badInput("which %s? Give a name, -l SELECTOR or --all", words[0])
	}
	for _, kind := range kinds {
		for _, name := range words[1:] {
			targets = append(targets, objectTarget(kind, name))
		}
	}
	return targets, nil
}

func (f *targetFlags) selector(kinds []string, words int) (*v1.Target, error) {
	switch {
	case f.all && len(f.selectors) > 0:
		return nil, badInput("give -l or --all, not both")
	case slices.ContainsFunc(f.selectors, func(s string) bool { return strings.TrimSpace(s) == "" }):
		return nil, badInput("the selector (-l) is empty; to delete every object of a type, use --all")
	case words == 0:
		return nil, badInput("-l and --all need a TYPE, as in: deploy,svc -l app=web. They do not filter manifests or names")
	case words > 1:
		return nil, badInput("-l and --all take no names; for several types, write TYPE1,TYPE2")
	}
	return &v1.Target{Source: strings.Join(kinds, ","), Target: &v1.Target_Selector{Selector: &v1.Selector{
		Kinds: kinds, Labels: strings.Join(f.selectors, ","), All: f.all, AllNamespaces: f.allNamespaces,
	}}}, nil
}

func objectTarget(kind, name string) *v1.Target {
	return &v1.Target{
		Source: kind + "/" + name,
		Target: &v1.Target_Object{Object: &v1.ObjectTarget{Kind: kind, Name: name}},
	}
}

func helmTarget(name string) *v1.Target {
	return &v1.Target{Target: &v1.Target_HelmRelease{HelmRelease: &v1.ReleaseTarget{Name: name}}}
}

func kappTarget(name string) *v1.Target {
	return &v1.Target{Target: &v1.Target_KappApp{KappApp: &v1.ReleaseTarget{Name: name}}}
}

// splitObject reads TYPE or TYPE/NAME.
func splitObject(text string) (kind, name string, err error) {
	kind, name, named := strings.Cut(text, "/")
	badKind := kind == "" || kind == "." || kind == ".." || (named && strings.Contains(kind, ","))
	badName := (named && name == "") || strings.Contains(name, "/")
	if badKind || badName {
		if looksLikeFile(text) {
			return "", "", badInput("%s looks like a file; use: -f %s", text, shellQuote(text))
		}
		return "", "", badInput("%q is not TYPE/NAME; a namespace goes in -n", text)
	}
	return kind, name, nil
}

func looksLikeFile(word string) bool {
	return strings.HasSuffix(word, ".yaml") || strings.HasSuffix(word, ".yml") || strings.HasSuffix(word, ".json")
}
