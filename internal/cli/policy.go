package cli

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"google.golang.org/protobuf/proto"

	v1 "teardown.dev/teardown/gen/teardown/v1"
)

// policyFlags say how to delete. They are those that a retry may change.
type policyFlags struct {
	set *pflag.FlagSet

	keep, ignoreKeep, removeFinalizers []string
	resourceTimeout, timeout           string
	gracePeriod, cascade               string
	now                                bool
	allow                              []string
	includeInstances, noHooks, prune   bool
	maxObjects                         int32
}

const (
	sectionTargets = "What to delete"
	sectionKeeping = "What to keep"
	sectionTiming  = "Time"
	sectionRefusal = "Refusals"
	sectionRelease = "Releases"
)

func (f *policyFlags) register(flags *pflag.FlagSet) {
	f.set = flags
	inSection(flags, sectionKeeping, func(flags *pflag.FlagSet) {
		flags.StringArrayVar(&f.keep, "keep", nil, "keep `TYPE[/NAME]`, and its descendants")
		flags.StringArrayVar(&f.ignoreKeep, "ignore-keep", nil, "delete `TYPE[/NAME]` in spite of its keep marker")
		flags.StringVar(&f.cascade, "cascade", "background",
			"with `MODE` orphan, delete the targets but keep their dependents")
	})
	inSection(flags, sectionTiming, func(flags *pflag.FlagSet) {
		flags.StringVar(&f.resourceTimeout, "resource-timeout", "",
			"the `DURATION` that each object may take (default 5m, plus a Pod's grace period)")
		flags.StringVar(&f.timeout, "timeout", "", "the `DURATION` that the whole job may take (default 1h)")
		flags.StringVar(&f.gracePeriod, "grace-period", "",
			"give Pods this many `SECONDS` to stop; 0 means 1, as in kubectl, and 0s does not wait")
		flags.BoolVar(&f.now, "now", false, "the same as --grace-period=1")
		flags.StringArrayVar(&f.removeFinalizers, "remove-finalizer", nil,
			"remove the finalizer of this `NAME` from objects that time out; what it guards may leak")
	})
	inSection(flags, sectionRefusal, func(flags *pflag.FlagSet) {
		flags.StringArrayVar(&f.allow, "allow", nil, "lift the refusal of this `REASON`, such as SHARED_NAMESPACE")
		flags.BoolVar(&f.includeInstances, "include-instances", false,
			"also delete every instance of a CRD or an OLM operator in the job")
		flags.Int32Var(&f.maxObjects, "max-objects", 0, "refuse to delete more than `N` objects (default 250000)")
	})
	inSection(flags, sectionRelease, func(flags *pflag.FlagSet) {
		flags.BoolVar(&f.noHooks, "no-hooks", false, "do not run Helm's delete hooks")
		flags.BoolVar(&f.prune, "prune", false,
			"delete what a Flux or Argo CD object manages; --prune=false keeps it (default: its own policy)")
	})
}

// apply adds the flags to a spec. Lists grow, and single values are replaced.
func (f *policyFlags) apply(spec *v1.Spec) error {
	timeouts := []struct {
		flag, value string
		field       *string
	}{
		{"resource-timeout", f.resourceTimeout, &spec.ResourceTimeout},
		{"timeout", f.timeout, &spec.Timeout},
	}
	for _, timeout := range timeouts {
		if !f.set.Changed(timeout.flag) {
			continue
		}
		if parsed, err := time.ParseDuration(timeout.value); err != nil || parsed <= 0 {
			return badInput("--%s %q is not a positive duration, such as 90s or 5m", timeout.flag, timeout.value)
		}
		*timeout.field = timeout.value
	}
	for _, name := range splitCommas(f.allow) {
		reason := v1.Refusal_Reason(v1.Refusal_Reason_value[strings.ToUpper(strings.ReplaceAll(name, "-", "_"))])
		if reason == v1.Refusal_REASON_UNSPECIFIED {
			return badInput("--allow %q is not one of %s", name, strings.Join(allowableReasons, ", "))
		}
		spec.Allow = append(spec.Allow, reason)
	}
	if f.set.Changed("max-objects") {
		// To the API, zero means no limit.
		if f.maxObjects < 1 {
			return badInput("--max-objects must be at least 1")
		}
		spec.MaxObjects = f.maxObjects
	}
	replaceIfGiven(f.set, "include-instances", &spec.IncludeInstances, f.includeInstances)
	replaceIfGiven(f.set, "no-hooks", &spec.NoHooks, f.noHooks)
	replaceIfGiven(f.set, "prune", &spec.Prune, new(f.prune))

	rules, err := f.rules()
	spec.Rules = append(spec.Rules, rules...)
	return err
}

var allowableReasons = []string{"SHARED_NAMESPACE", "UNINSPECTED", "IN_USE", "PROTECTED", "OPERATION_IN_PROGRESS"}

func replaceIfGiven[T any](flags *pflag.FlagSet, name string, field *T, value T) {
	if flags.Changed(name) {
		*field = value
	}
}

func (f *policyFlags) rules() ([]*v1.Rule, error) {
	kept, err := keepRules("--keep", f.keep, true)
	if err != nil {
		return nil, err
	}
	ignored, err := keepRules("--ignore-keep", f.ignoreKeep, false)
	if err != nil {
		return nil, err
	}
	rules := slices.Concat(kept, ignored)

	if slices.Contains(f.removeFinalizers, "") {
		return nil, badInput("--remove-finalizer is empty")
	}
	matchAll := &v1.Rule{}
	for _, names := range f.removeFinalizers {
		matchAll.RemoveFinalizers = append(matchAll.RemoveFinalizers, strings.Split(names, ",")...)
	}
	matchAll.GracePeriod, err = f.parseGracePeriod()
	if err != nil {
		return nil, err
	}
	switch f.cascade {
	case "background", "true":
		// This is the default, and needs no rule.
	case "orphan", "false":
		matchAll.Orphan = true
	case "foreground":
		return nil, badInput("leave out --cascade=foreground: " +
			"teardown always deletes dependents itself, and succeeds only when they are gone")
	default:
		return nil, badInput("--cascade %q is not background or orphan", f.cascade)
	}
	if proto.Size(matchAll) > 0 {
		rules = append(rules, matchAll)
	}
	return rules, nil
}

func keepRules(flag string, values []string, keep bool) ([]*v1.Rule, error) {
	var rules []*v1.Rule
	for _, value := range values {
		for item := range strings.SplitSeq(value, ",") {
			kind, name, err := splitObject(item)
			if err != nil {
				return nil, badInput("%s %q is not TYPE or TYPE/NAME", flag, value)
			}
			rules = append(rules, &v1.Rule{Match: &v1.Match{Kind: kind, Name: name}, Keep: new(keep)})
		}
	}
	return rules, nil
}

func (f *policyFlags) parseGracePeriod() (string, error) {
	isSet := f.set.Changed("grace-period")
	seconds, secondsErr := strconv.Atoi(f.gracePeriod)
	duration, durationErr := time.ParseDuration(f.gracePeriod)
	switch {
	case f.now && isSet:
		return "", badInput("give --now or --grace-period, not both")
	case f.now:
		return "1s", nil
	case !isSet, secondsErr == nil && seconds < 0:
		return "", nil
	case secondsErr == nil:
		// A pasted --grace-period=0 must not become the forced deletion that kubectl needs --force for.
		return strconv.Itoa(max(seconds, 1)) + "s", nil
	case durationErr == nil && duration >= 0:
		return f.gracePeriod, nil
	default:
		return "", badInput("--grace-period %q is not a number of seconds, or a duration such as 30s", f.gracePeriod)
	}
}
