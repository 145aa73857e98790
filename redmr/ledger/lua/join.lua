-- A slot has taken one of the job's tickets, so the master should queue another.

if is_open() then wake_master() end
