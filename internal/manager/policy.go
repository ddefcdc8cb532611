package manager

import v1 "teardown.dev/teardown/gen/teardown/v1"

// Policy is what a manager's own controller does with the members when the manager is deleted.
type Policy struct {
	// Keeps says why it leaves them, as in "does not prune". It is empty if it deletes them.
	Keeps string
	// Suspended says that it would delete them, if it were not suspended.
	Suspended bool
}

// Prunes reports whether the members are deleted. The job's --prune, if set, overrides the policy.
func (r *Reader) Prunes(policy Policy) bool {
	if r.Spec().Prune != nil {
		return r.Spec().GetPrune()
	}
	return policy == Policy{}
}

// ApplyPolicy keeps a release's members unless its policy, or the job, prunes them.
func (r *Reader) ApplyPolicy(release *Release, policy Policy) {
	var because string
	switch {
	case r.Spec().GetPrune():
		// --prune also clears the reasons for keeping single members.
		because = ""
	case r.Prunes(policy):
		return
	case r.Spec().Prune != nil:
		because = "--prune=false keeps the members of " + release.Name
	case policy.Keeps != "":
		because = release.Name + " " + policy.Keeps + "; --prune deletes its members anyway"
	default:
		because = release.Name + " is suspended"
		release.Ambiguous = true
	}
	for i := range release.Members {
		release.Members[i].KeptBecause = because
	}
	if because != "" {
		release.Uninstall = nil
		release.KeepRecords = true
	}
}

// MarkUnlessPruning is MarkBeyondNative for all of a release's members, unless the job asks for them.
func (r *Reader) MarkUnlessPruning(release *Release, who string) {
	if !r.Spec().GetPrune() {
		MarkBeyondNative(release.Members, who)
	}
}

// HandOver leaves a release's members to its own controller, and says why.
func (r *Reader) HandOver(release *Release, because string) {
	release.HandOver()
	message := "its own controller deletes its members, because " + because
	r.Findings.Warn(v1.Warning_LEFT_TO_CONTROLLER, message, release.Manager)
}

// HandOverRemote is HandOver for a manager whose members are in another cluster.
func (r *Reader) HandOverRemote(release *Release, prunes bool) {
	if r.Spec().Prune != nil && r.Spec().GetPrune() != prunes {
		r.Findings.Refuse(v1.Refusal_INVALID_TARGET, "--prune cannot override a manager whose members are in another cluster",
			"change the manager's own policy, and leave out --prune", release.Manager)
	}
	r.HandOver(release, "they are in another cluster")
}
