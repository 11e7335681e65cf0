defaults:
  - eval
  - audit: returns
  - _self_
