format: 1
rules:
  - name: git-discard
    why: discards uncommitted work
    command:
      - git reset --hard|--merge
      - git checkout|switch -f|--force|--discard-changes
      - git checkout ... .|./|:/|*[*]*|*/ !-b|-B|--ours|--theirs
      - git checkout * -- !-b|-B|--ours|--theirs|-p|--patch
      - git checkout * * !-b|-B|--create|--orphan|-t|--track|--ours|--theirs|-p|--patch
      # A lone operand may be a branch or a path, and only its spelling tells which.
      - >-
        git checkout <file> $ !-b|-B|--create|--orphan|-t|--track|--detach|--ours|--theirs|-p|--patch
        !feature/*|feat/*|fix/*|bugfix/*|hotfix/*|chore/*|release/*|origin/*|upstream/*|dependabot/*|renovate/*
      - git checkout --pathspec-from-file
      - git restore !--staged|-S|-p|--patch|--ours|--theirs
      - git restore --worktree|-W
      - git clean -f|--force|-d|-x|-X !-i|--interactive
      - git rm -f|--force !--cached
      - git rm -r ... .|[*] !--cached
      - git stash drop|clear
      - git worktree remove -f|--force
      - git submodule deinit -f|--force
      - git read-tree --reset -u
      - git checkout-index -f|--force
      - hg purge|strip
      - hg update|up|revert -C|--clean|--all
      - hg|svn revert *
    examples:
      - git -C repo reset HEAD~3 --hard
      - git checkout -- src/app.py
      - git checkout app.py
      - git restore .
      - git clean -xdf
      - git stash clear
    counter_examples:
      - git reset --soft HEAD~1
      - git checkout -b fix
      - git checkout release-1.x
      - git restore --staged .
      - git clean -fdn
      - git commit -m "git reset --hard"
      - git rm -r --cached .
  - name: git-force-push
    why: overwrites or deletes history on the remote
    command:
      - git push -f|--force|--force-with-lease|--mirror|-d|--delete|--prune
      - git push ... +*|:?*
    examples: [git push origin main -f, git push origin +main, "git push origin :old", git push --mirror]
    counter_examples: [git push -u origin fix-force, git push --force --dry-run, "git push origin HEAD:main"]
  - name: git-history
    why: destroys commits, or the means of recovering them
    command:
      - git branch -D
      - git branch -d|--delete -f|--force
      - git filter-branch|filter-repo|prune !--analyze
      - git reflog expire|delete|drop
      - git gc --prune=now|--prune=all
      - git update-ref -d
      - git-filter-repo|bfg !--analyze
    examples: [git branch -D work, git reflog expire --expire=now --all, git gc --prune=now]
    counter_examples: [git branch -d merged, git gc, git remote prune origin, git reflog]
  - name: published
    why: deletes a repository, a release or a published package
    command:
      - gh|glab repo|release|secret|issue|gist|project|variable|ssh-key delete
      - gh|glab api -X=delete|--method=delete
      - npm|pnpm|yarn unpublish
      - cargo|gem yank
    examples: [gh repo delete me/app --yes, npm unpublish app --force]
    counter_examples: [gh repo view, gh pr create --title "repo delete"]
