"""Where work runs: in this process, or in Ray actors. Nothing else imports Ray."""
