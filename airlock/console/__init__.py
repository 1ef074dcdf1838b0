"""The console: server-rendered pages for deciding waiting calls and watching the trail.

`app` routes and guards requests, `sign_in` says who is looking, and `inbox`, `activity`, `budgets`
and `chain` work out what that person is shown.
"""
