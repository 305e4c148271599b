def stand_in_for(function, module, followed):
    return None
