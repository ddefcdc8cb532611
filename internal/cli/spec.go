package cli

import (
	"context"
	"slices"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
	"teardown.dev/teardown/service"
)

// specFlags are the flags that make a Spec, for plan and run.
type specFlags struct {
	set     *pflag.FlagSet
	targets targetFlags
	policy  policyFlags

	file, planDigest            string
	ignoreNotFound, keepHistory bool
}

// kubectlOnly holds the flags of kubectl delete that teardown does without, and what to use instead.
var kubectlOnly = []struct {
	name    string
	boolean bool
	instead string
}{
	{"force", true, "to skip a Pod's shutdown, use --grace-period=0s; " +
		"to get past a finalizer, --remove-finalizer NAME; to skip the question, --yes"},
	{"field-selector", false, "use: kubectl get TYPE --field-selector SELECTOR -o yaml | teardown run -f -"},
	{"raw", false, "name the object as TYPE/NAME, or use kubectl delete --raw"},
}

func (f *specFlags) register(flags *pflag.FlagSet) {
	f.set = flags
	inSection(flags, sectionTargets, func(flags *pflag.FlagSet) {
		f.targets.register(flags)
		flags.StringVar(&f.file, "spec", "", "start from the spec in this YAML or JSON `FILE`; other flags add to it")
	})
	f.policy.register(flags)
	inSection(flags, sectionRefusal, func(flags *pflag.FlagSet) {
		flags.StringVar(&f.planDigest, "plan-digest", "", "refuse unless the plan has this `DIGEST`, which plan prints")
	})
	inSection(flags, sectionRelease, func(flags *pflag.FlagSet) {
		flags.BoolVar(&f.keepHistory, "keep-history", false, "keep a Helm release's records, marked as uninstalled")
		flags.BoolVar(&f.ignoreNotFound, "ignore-not-found", false,
			"a missing release or app is no error; a missing object never is")
	})
	for _, flag := range kubectlOnly {
		if flag.boolean {
			flags.Bool(flag.name, false, flag.instead)
		} else {
			flags.String(flag.name, "", flag.instead)
		}
		flags.Lookup(flag.name).Hidden = true
	}
}

// readsStdin reports whether standard input is taken, and so cannot answer a question.
func (f *specFlags) readsStdin() bool {
	return f.file == stdinName || slices.Contains(f.targets.files, stdinName)
}

// build turns flags and arguments into a spec, which may still lack a namespace.
func (f *specFlags) build(args []string, in *inputs) (*v1.Spec, error) {
	for _, flag := range kubectlOnly {
		if parsed := f.set.Lookup(flag.name); parsed.Value.String() != parsed.DefValue {
			return nil, badInput("teardown has no --%s: %s", flag.name, flag.instead)
		}
	}
	// An unset shell variable must not silently drop a safeguard.
	for _, name := range []string{"spec", "plan-digest"} {
		if flag := f.set.Lookup(name); flag.Changed && flag.Value.String() == flag.DefValue {
			return nil, badInput("--%s is empty", name)
		}
	}
	spec := &v1.Spec{}
	if f.file != "" {
		text, source, err := in.text(f.file)
		if err != nil {
			return nil, err
		}
		spec, err = parseSpec(source, text)
		if err != nil {
			return nil, err
		}
	}
	if err := f.policy.apply(spec); err != nil {
		return nil, err
	}
	replaceIfGiven(f.set, "plan-digest", &spec.PlanDigest, f.planDigest)
	replaceIfGiven(f.set, "keep-history", &spec.KeepHistory, f.keepHistory)
	replaceIfGiven(f.set, "ignore-not-found", &spec.IgnoreNotFound, f.ignoreNotFound)

	targets, err := f.targets.targets(args, in)
	if err != nil {
		return nil, err
	}
	spec.Targets = append(spec.Targets, targets...)
	if len(spec.Targets) == 0 {
		return nil, badInput("nothing to delete: give -f FILE, TYPE/NAME, TYPE -l SELECTOR, " +
			"--helm-release, --kapp-app, or --spec with targets")
	}
	if proto.Size(spec) > service.MaxRequestBytes-requestOverhead {
		return nil, tooLarge("the input")
	}
	return spec, nil
}

// requestOverhead leaves room for what a request holds besides its spec.
const requestOverhead = 2048

// spec returns the whole spec of this invocation.
func (a *app) spec(ctx context.Context, flags *specFlags, args []string) (*v1.Spec, error) {
	spec, err := interruptible(ctx, func() (*v1.Spec, error) { return flags.build(args, &inputs{stdin: a.stdin}) })
	if err != nil {
		return nil, err
	}
	if err := a.connection.useToolVariables(spec); err != nil {
		return nil, err
	}
	// Later calls about the job carry no spec, so copy the spec's cluster into --cluster for them.
	if a.connection.remote() && a.connection.serverCluster() == "" {
		if err := a.connection.set.Set("cluster", spec.GetCluster()); err != nil {
			return nil, err
		}
	}
	namespace, explicit, err := a.connection.namespace()
	if err != nil {
		return nil, err
	}
	if explicit || spec.GetNamespace() == "" {
		spec.Namespace = namespace
	}
	spec.EnforceNamespace = spec.GetEnforceNamespace() || explicit
	return spec, nil
}
