"""The base class of NNI's advisors."""


class MsgDispatcherBase:
    def handle_request_trial_jobs(self, data: int) -> None:
        """An advisor is known by this method, and refused."""
